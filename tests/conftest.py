import logging
import os
import shutil
from pathlib import Path

import jax
import pytest
from hypothesis import settings

from gauss_jax import runtime

# Tests spend most of their time compiling programs that run once.
_FLAGS = (f"--{name}={value}" for name, value in runtime.quick_compilation("cpu").items())
os.environ["XLA_FLAGS"] = " ".join([*_FLAGS, os.environ.get("XLA_FLAGS", "")])
# Two test processes share the cores, so neither has one for BLAS threads to spin on.
os.environ.update(runtime.NO_SPINNING)
settings.register_profile("quick", max_examples=30, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """One cache for all test processes, so that each program compiles once."""
    root = tmp_path_factory.getbasetemp()
    root = root.parent if "PYTEST_XDIST_WORKER" in os.environ else root
    os.environ["GAUSS_JAX_CACHE"] = str(root / "cache")
    runtime.cache_compilations()
    jax.devices()  # From now on, no test's `train.device_per_core` can outlast it.


@pytest.fixture
def stored_runs(request, tmp_path_factory):
    """The runs of the format version that a test asks for, or else of the first."""
    folder, version = tmp_path_factory.mktemp("stored"), getattr(request, "param", 1)
    shutil.unpack_archive(Path(__file__).parent / f"stored_runs/format_{version}.zip", folder)
    return folder


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("GAUSS_JAX_DATA"):
        pytest.skip("GAUSS_JAX_DATA does not name the folder of real data")
    return Path(os.environ["GAUSS_JAX_DATA"])


@pytest.fixture(autouse=True)
def fresh_log():
    """A command leaves its handler on the stream that its own test captured."""
    yield
    log = logging.getLogger("gauss_jax")
    log.handlers, log.propagate = [], True
