"""Running the product as a user does."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import gauss_jax
from gauss_jax import cli
from gauss_jax.training.checkpoints import load_newest
from gauss_jax.training.metrics import read_metrics
from gauss_jax.training.runs import checkpoint_folder, work_path

ROOT = Path(__file__).parents[1]


def tiny(name):
    return str(ROOT / f"tests/configs/tiny_{name}.py")


def tiny_config(name, *overrides):
    return gauss_jax.load_config(tiny(name), *(f"--config.{override}" for override in overrides))


def start_training(name, workdir, *arguments, devices=1, **options):
    command = [sys.executable, ROOT / "train.py", f"--config={tiny(name)}", f"--workdir={workdir}"]
    environment = {k: v for k, v in os.environ.items() if k != "JAX_NUM_CPU_DEVICES"}
    environment |= {"JAX_PLATFORMS": "cpu"} | (
        {"JAX_NUM_CPU_DEVICES": str(devices)} if devices else {}
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([*command, *arguments], env=environment, **pipes, **options)


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


def start_two_processes(name, workdir, *arguments):
    common = f"--coordinator={free_address()}", "--processes=2", *arguments
    return [start_training(name, workdir, *common, f"--process-id={index}") for index in (0, 1)]


def wait_for_step(process, workdir, step):
    while not (logged := read_metrics(work_path(workdir))) or logged[-1]["step"] < step:
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.01)
    return logged[-1]["step"]


def finish(process, status=0):
    try:
        output, _ = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def stored_arrays(workdir):
    """The latest weights and optimiser state, by name."""
    checkpoint = load_newest(
        checkpoint_folder(work_path(workdir), "latest"), ("weights", "optimizer")
    )
    return checkpoint.parts["weights"] | checkpoint.parts["optimizer"]


def assert_identical(first, second):
    assert first.keys() == second.keys()
    for key in first:
        np.testing.assert_array_equal(first[key], second[key], key)


def command(*arguments):
    cli.main(list(map(str, arguments)))


def refusal(capsys, *arguments):
    """The one line that a refused command prints."""
    capsys.readouterr()
    with pytest.raises(SystemExit) as stopped:
        command(*arguments)
    assert stopped.value.code == 1
    (line,) = capsys.readouterr().err.splitlines()
    return line
