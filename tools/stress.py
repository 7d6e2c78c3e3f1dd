"""Faults, on tiny runs of both tasks. Each check prints a line, or fails.

    python -m tools.stress [kills] [lost_process] [full_disk]

`full_disk` mounts a small tmpfs on a scratch folder, so it needs root.
"""

import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import open_run, work_path
from tests.helpers import (
    assert_identical,
    finish,
    start_training,
    start_two_processes,
    stored_arrays,
    wait_for_step,
)

ENDLESS, KILLS = "--config.train.steps=100000", 20


def last_step(run: Path) -> int:
    return max((row["step"] for row in read_metrics(work_path(run))), default=0)


def assert_equals_uninterrupted(name: str, run: Path, whole: Path) -> int:
    last = last_step(run) + 3
    for process in [
        start_training(name, path, f"--config.train.steps={last}") for path in (run, whole)
    ]:
        finish(process)
    assert_identical(stored_arrays(run), stored_arrays(whole))
    assert [row["step"] for row in read_metrics(work_path(run))] == list(range(1, last + 1))
    return last


def kills(folder: Path) -> None:
    rng = np.random.default_rng(0)
    for name in ("pair", "stpc"):
        run, during_saves = folder / name, 0
        for kill in range(KILLS):
            target = last_step(run) + 1
            process = start_training(name, run, ENDLESS)
            if kill % 5:  # The others strike during start-up and restoring.
                wait_for_step(process, run, target)
            time.sleep(rng.uniform(0, 0.5 if kill % 5 else 4))
            process.kill()
            process.communicate()
            during_saves += any(run.glob("checkpoints/*/*tmp*"))
        last = assert_equals_uninterrupted(name, run, folder / f"{name}_whole")
        print(f"{name}: {KILLS} kills, {during_saves} during saves; identical at step {last}")


def lost_process(folder: Path) -> None:
    for victim in (0, 1):
        run = folder / f"lost_{victim}"
        processes = start_two_processes("pair", run, ENDLESS)
        wait_for_step(processes[0], run, 7)
        processes[victim].kill()
        start = time.perf_counter()
        processes[1 - victim].communicate(timeout=200)
        assert processes[1 - victim].returncode != 0
        waited, last = time.perf_counter() - start, last_step(run) + 2
        for process in start_two_processes("pair", run, f"--config.train.steps={last}"):
            finish(process)
        assert open_run(run).step == last
        print(f"process {victim} killed: the other ended after {waited:.0f} s, and both resumed")


def full_disk(folder: Path) -> None:
    disk = folder / "disk"
    disk.mkdir()

    def mount(options: str) -> None:
        subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)

    def refused() -> None:
        output = finish(start_training("pair", disk / "run", "--config.train.steps=20"), 1)
        assert "Traceback" not in output, output
        assert_identical(stored_arrays(disk / "run"), before)
        print(output.splitlines()[-1])

    mount("size=32m")
    try:
        finish(start_training("pair", disk / "run"))
        before = stored_arrays(disk / "run")
        for spare in (0, 100_000):  # Full at once, and full by the next save.
            (disk / "filler").write_bytes(bytes(shutil.disk_usage(disk).free - spare))
            refused()
            (disk / "filler").unlink()
        mount("remount,ro")
        refused()
        mount("remount,rw")
        last = assert_equals_uninterrupted("pair", disk / "run", folder / "whole")
        print(f"full and read-only disks lost nothing; identical at step {last}")
    finally:
        subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    checks = {check.__name__: check for check in (kills, lost_process, full_disk)}
    for chosen in sys.argv[1:] or checks:
        with tempfile.TemporaryDirectory() as scratch:
            checks[chosen](Path(scratch))
