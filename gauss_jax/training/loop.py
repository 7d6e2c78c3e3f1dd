"""The training loop."""

import logging
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

import jax
import numpy as np
import optax
from etils import epath
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

from gauss_jax.errors import GaussJaxError
from gauss_jax.runtime import quick_compilation
from gauss_jax.training.checkpoints import saved_steps
from gauss_jax.training.environment import environment
from gauss_jax.training.loading import load_batches
from gauss_jax.training.metrics import Reporter
from gauss_jax.training.optimizer import build_optimizer, schedule
from gauss_jax.training.pretrained import pretrained_arrays
from gauss_jax.training.runs import checkpoint_folder
from gauss_jax.training.step import Figures, Launcher, State, fresh_state, to_host
from gauss_jax.training.storage import save_picture
from gauss_jax.training.stored import flatten, unflatten_like
from gauss_jax.training.task import Task, Variables, total_steps
from gauss_jax.training.workdir import RunFolder, exclusive

log = logging.getLogger(__name__)


def train(config: ConfigDict, task: Task, workdir: epath.Path) -> None:
    """Train, or resume, to the configured step. A signal saves first, then exits."""
    optimizer = build_optimizer(config, task)
    launcher = Launcher(config, task, optimizer)
    total = total_steps(config, task)
    # Before the folder is made, so that a refused `train.init_from` leaves nothing behind.
    if saved_steps(checkpoint_folder(workdir, "latest")):
        state = jax.eval_shape(lambda: fresh_state(task, optimizer, config.seed))
    else:
        state = _first_state(config, task, optimizer)
    with ExitStack() as stack:
        signals = stack.enter_context(_deferred_signals())
        stack.enter_context(exclusive(workdir))
        folder = stack.enter_context(
            closing(
                RunFolder(
                    workdir, config, task.data_name, task.defaults, task.split, task.shares_outputs
                )
            )
        )
        no_progress = {"unlogged_losses": [], "unlogged": {}, "epoch_loss": 0.0}
        state, progress = folder.take_latest(state) or (state, no_progress)
        start = int(state.step)
        if start >= total:
            log.info("%s has already reached step %d.", workdir, start)
            return
        reporter = stack.enter_context(closing(Reporter(workdir, start, total)))
        stack.enter_context(_failure_logged(reporter))
        _introduce(reporter, task, state, workdir, total)
        pictures = task.pictures if jax.process_index() == 0 and not start else {}
        # On a thread, since the first step's compilation leaves the cores half idle.
        drawn = stack.enter_context(ThreadPoolExecutor(1)).submit(_draw, pictures, workdir)
        keeper = _Bookkeeper(config, task, folder, reporter, progress)
        steps, workers = range(start, total), config.train.workers
        batches = load_batches(task.batch, steps, launcher.own_examples, workers)
        stack.enter_context(closing(batches))
        state = launcher.place_state(state)
        host_updates = {
            math.ceil(share * total): update for share, update in task.host_updates.items()
        }
        for step, batch in enumerate(batches, start + 1):
            state, figures = launcher.run(state, *launcher.place_batch(batch))
            for path in drawn.result() if step == 1 else ():
                reporter.say(f"See {path}.")
            if step in host_updates:
                state = launcher.place_state(_updated(to_host(state), host_updates[step]))
            if stop := keeper.after_step(step, state, figures, signals):
                reporter.say(f"Stopped and saved at step {step}; the same command resumes.", True)
                break
        if task.summary and not stop and jax.process_index() == 0:
            reporter.say(task.summary(to_host(state).variables))
    if stop:
        raise SystemExit(128 + stop)


def _introduce(
    reporter: Reporter, task: Task, state: State, workdir: epath.Path, total: int
) -> None:
    start = int(state.step)
    reporter.say(f"Training on {task.data_name}, in {workdir}.")
    for note in task.notes:
        reporter.say(note, is_warning=True)
    count = optax.tree.size(state.variables["params"])
    reporter.say(
        f"{count:,} parameters on {jax.device_count()} × {jax.devices()[0].device_kind}; "
        f"{'resuming from' if start else 'starting at'} step {start} of {total}."
    )
    for name, value in environment().items():
        reporter.write(f"{name}: {value}")


def _draw(pictures: dict[str, Callable[[], Any]], workdir: epath.Path) -> list[epath.Path]:
    for name, draw in pictures.items():
        save_picture(workdir / name, draw())
    return [workdir / name for name in pictures]


def _updated(state: State, update: Callable[[Variables], Variables]) -> State:
    """One process does the work, so that all agree to the bit."""
    variables = update(state.variables) if jax.process_index() == 0 else state.variables
    return state._replace(variables=multihost_utils.broadcast_one_to_all(variables))


def _first_state(config: ConfigDict, task: Task, optimizer: optax.GradientTransformation) -> State:
    """Drawing weights compiles slowly, so those that `train.init_from` gives are not drawn."""
    fresh = jax.jit(lambda: fresh_state(task, optimizer, config.seed))
    shapes = jax.eval_shape(fresh).variables
    given = pretrained_arrays(config, task, shapes) if config.train.init_from else {}

    def rest() -> State:
        arrays = flatten((state := fresh()).variables)
        return state._replace(variables={k: v for k, v in arrays.items() if k not in given})

    state = to_host(jax.jit(rest, compiler_options=quick_compilation(jax.default_backend()))())
    return state._replace(variables=unflatten_like(shapes, state.variables | given))


class _Bookkeeper:
    """Reads from the device only at steps that log, validate or save."""

    def __init__(
        self,
        config: ConfigDict,
        task: Task,
        folder: RunFolder,
        reporter: Reporter,
        progress: dict[str, Any],
    ) -> None:
        self._settings, self._task = config.train, task
        self._folder, self._reporter, self._progress = folder, reporter, progress
        self._total = total_steps(config, task)
        self._pending: list[Figures] = []
        self._rate = schedule(config, task)
        self._clock, self._timed_steps = time.perf_counter(), 0

    def after_step(self, step: int, state: State, figures: Figures, signals: list[int]) -> int:
        """Returns the signal that all processes agree to stop for, or 0."""
        jax.block_until_ready(self._pending[-1:])  # Queue one step ahead, no more.
        self._pending.append(figures)
        self._timed_steps += 1
        self._reporter.bar.update()

        def due(period: int) -> bool:
            return step % period == 0 or step == self._total

        validates = due(self._settings.validate_every or self._task.steps_per_epoch)
        logs = due(self._settings.log_every)
        stop = max(signals, default=0)
        if jax.process_count() > 1:
            stop = int(multihost_utils.process_allgather(stop).max()) if logs else 0
        saves = due(self._settings.checkpoint_every) or stop
        ends_epoch = step % self._task.steps_per_epoch == 0
        if not (logs or validates or saves or ends_epoch):
            return 0

        self._read_losses(step)
        paused = time.perf_counter()
        values = {}
        if validates or saves or ends_epoch:
            state = to_host(state)
            if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(state)):
                raise _diverged("weights", step)
        if ends_epoch:
            values["epoch_loss"] = self._progress["epoch_loss"] / self._task.steps_per_epoch
            self._progress["epoch_loss"] = 0.0
            self._folder.offer_best("best", state, values["epoch_loss"])
        if validates and self._task.validate:
            error = multihost_utils.broadcast_one_to_all(self._task.validate(state.variables))
            values["validation_error"] = float(error)
            self._folder.offer_best("best_validation", state, float(error))
        if validates and self._task.test:
            values["test_error"] = self._task.test(state.variables)
        if logs or values:
            self._log(step, state, values, paused)
        if saves:
            self._reporter.flush()
            self._folder.save_latest(state, jax.tree.map(float, self._progress))
        self._clock += time.perf_counter() - paused
        return stop

    def _read_losses(self, step: int) -> None:
        first = step - len(self._pending) + 1
        for number, figures in enumerate(jax.tree.map(float, to_host(self._pending)), first):
            if not np.isfinite(loss := figures.pop("loss")):
                raise _diverged("loss", number)
            for name, value in figures.items():
                self._progress["unlogged"].setdefault(name, []).append(value)
            self._progress["unlogged_losses"].append(loss)
            self._progress["epoch_loss"] += loss
        self._pending = []

    def _log(self, step: int, state: State, values: dict[str, Any], now: float) -> None:
        watched = to_host(self._task.watch(state.variables["params"]))
        row = {
            "loss": float(np.mean(self._progress["unlogged_losses"])),
            **{
                name: float(np.mean(own))
                for name, own in sorted(self._progress["unlogged"].items())
            },
            "learning_rate": float(self._rate(step - 1)),
            "seconds_per_step": (now - self._clock) / self._timed_steps,
            **{name: value.tolist() for name, value in watched.items()},
        }
        self._reporter.report(step, row | values)
        self._progress |= {"unlogged_losses": [], "unlogged": {}}
        self._clock, self._timed_steps = now, 0


def _diverged(what: str, step: int) -> GaussJaxError:
    return GaussJaxError(
        f"non-finite {what} at step {step}; the last good checkpoint is kept. "
        "Check the data, or lower optimizer.learning_rate"
    )


@contextmanager
def _failure_logged(reporter: Reporter) -> Iterator[None]:
    try:
        yield
    except GaussJaxError as error:
        with suppress(OSError):  # The failure may be a full disk.
            reporter.write(str(error))
        raise


@contextmanager
def _deferred_signals() -> Iterator[list[int]]:
    """Collects SIGTERM and Ctrl-C, so that the loop can stop between steps."""
    received: list[int] = []
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for kind in (signal.SIGTERM, signal.SIGINT):
                previous = signal.signal(kind, lambda number, _: received.append(number))
                stack.callback(signal.signal, kind, previous or signal.SIG_DFL)
        yield received
