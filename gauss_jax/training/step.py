"""One training step, written once per device, and the two launchers that spread it."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array
from ml_collections import ConfigDict

from gauss_jax.runtime import quick_compilation
from gauss_jax.training.source import Batch
from gauss_jax.training.task import LOSS_PARAMS, Examples, Task, Variables

AXIS = "devices"
Figures = dict[str, Array]  # What a step reports: the loss, its terms and the gradient's norm.


class State(NamedTuple):
    variables: Variables
    optimizer: Any
    step: Any


def fresh_state(task: Task, optimizer: optax.GradientTransformation, seed: int) -> State:
    # XLA's own generator compiles several times faster than the default one.
    variables = task.init(jax.random.key(seed, impl="rbg"))
    return State(variables, optimizer.init(trained_part(task, variables)), np.int32(0))


def trained_part(task: Task, variables: Variables) -> Any:
    """What the optimiser changes: the network's parameters, and any that the loss has."""
    own = {LOSS_PARAMS: variables[LOSS_PARAMS]} if LOSS_PARAMS in variables else {}
    return {**task.trained.take(variables["params"]), **own}


def _collections(trained: Any) -> Variables:
    params = dict(trained)
    own = {LOSS_PARAMS: params.pop(LOSS_PARAMS)} if LOSS_PARAMS in params else {}
    return {"params": params, **own}


def device_step(
    task: Task, optimizer: optax.GradientTransformation, seed: int
) -> Callable[[State, Batch, Array], tuple[State, Figures]]:
    """The update on one device, whose batch and example numbers are (passes, micro-batch, ...)."""

    def step(state: State, batch: Batch, numbers: Array) -> tuple[State, Figures]:
        trained = trained_part(task, state.variables)
        model_state = {k: v for k, v in state.variables.items() if k not in ("params", LOSS_PARAMS)}
        step_key = jax.random.fold_in(jax.random.key(seed), state.step)

        def loss(trained: Any, model_state: Variables, examples: Examples) -> tuple[Array, Any]:
            terms, changed = task.loss(model_state | _collections(trained), examples)
            named = terms if isinstance(terms, dict) else {}
            figures = {f"loss/{name}": term for name, term in named.items()}
            figures["loss"] = jax.tree.reduce(jnp.add, terms)
            return figures["loss"], (figures, model_state | changed)

        def one_pass(carry: Any, inputs: Any) -> tuple[Any, Figures]:
            (model_state, earlier), (batch, numbers) = carry, inputs
            keys = jax.vmap(lambda number: jax.random.fold_in(step_key, number))(numbers)
            examples = Examples(batch, numbers < task.examples, keys, AXIS)
            gradients, (figures, model_state) = jax.grad(loss, has_aux=True)(
                trained, model_state, examples
            )
            total = gradients if earlier is None else optax.tree.add(earlier, gradients)
            return (model_state, total), figures

        if len(numbers) == 1:
            only = jax.tree.map(lambda passes: passes[0], (batch, numbers))
            (model_state, gradients), figures = one_pass((model_state, None), only)
        else:
            start = model_state, optax.tree.zeros_like(trained)
            (model_state, gradients), figures = jax.lax.scan(one_pass, start, (batch, numbers))
        figures, gradients = jax.lax.psum((jax.tree.map(jnp.sum, figures), gradients), AXIS)
        figures["gradient_norm"] = optax.tree.norm(gradients)
        updates, optimizer_state = optimizer.update(gradients, state.optimizer, trained)
        updated = _collections(optax.apply_updates(trained, updates))
        updated["params"] = task.trained.put(updated["params"])
        return State(model_state | updated, optimizer_state, state.step + 1), figures

    return step


class Launcher:
    """Divides a batch among devices and passes, and runs the step on all devices."""

    def __init__(
        self,
        config: ConfigDict,
        task: Task,
        optimizer: optax.GradientTransformation,
        devices: Sequence[Any] | None = None,
    ) -> None:
        devices = list(devices or jax.devices())
        self._pmap = config.train.parallel == "pmap"
        self._mesh = Mesh(np.array(devices), (AXIS,))

        per_device = -(-task.examples // len(devices))
        automatic = task.cpu_micro_batch if devices[0].platform == "cpu" else per_device
        passes = -(-per_device // (config.train.micro_batch or automatic))
        layout = (len(devices), passes, -(-per_device // passes))
        is_local = [device.process_index == jax.process_index() for device in devices]
        self._numbers = np.arange(np.prod(layout), dtype=np.int32).reshape(layout)[is_local]
        # Padding repeats examples, so it stays finite.
        self.own_examples, rows = np.unique(self._numbers % task.examples, return_inverse=True)
        self._rows = rows.reshape(self._numbers.shape)

        # Left alone, GPUs and TPUs round the operands of float32 products.
        precisions = {"float32": "highest", "tensorfloat32": "tensorfloat32", "bfloat16": "default"}
        precision = precisions[config.train.precision]
        step = jax.default_matmul_precision(precision)(device_step(task, optimizer, config.seed))
        if self._pmap:
            self.run: Any = jax.pmap(
                step, AXIS, in_axes=(None, 0, 0), out_axes=None, devices=devices, donate_argnums=0
            )
        else:
            shared, split = PartitionSpec(), PartitionSpec(AXIS)
            on_mesh = jax.shard_map(
                lambda state, *inputs: step(state, *jax.tree.map(lambda own: own[0], inputs)),
                mesh=self._mesh,
                in_specs=(shared, split, split),
                out_specs=shared,
                check_vma=False,
            )
            options = quick_compilation(devices[0].platform)
            self.run = jax.jit(on_mesh, donate_argnums=0, compiler_options=options)

    def place_state(self, state: State) -> State:
        return self._place(state, PartitionSpec())

    def place_batch(self, batch: Batch) -> tuple[Batch, Array]:
        """From this host's `own_examples`, the arguments of `run` after the state."""
        divided = jax.tree.map(lambda array: array[self._rows], batch)
        return self._place((divided, self._numbers), PartitionSpec(AXIS))

    def _place(self, tree: Any, spec: PartitionSpec) -> Any:
        if self._pmap:  # It takes each host's own arrays as they are.
            return tree
        return jax.make_array_from_process_local_data(NamedSharding(self._mesh, spec), tree)


def to_host(tree: Any) -> Any:
    """NumPy copies of replicated arrays; a view would change when the next step is donated."""
    return jax.tree.map(
        lambda leaf: np.array(leaf.addressable_data(0) if isinstance(leaf, jax.Array) else leaf),
        tree,
    )
