"""What a run was started with, for whoever tries to repeat it."""

import platform
import shlex
import sys
from datetime import UTC, datetime
from importlib import metadata
from typing import Any

import jax

from gauss_jax import __version__

LIBRARIES = "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "scipy"


def environment() -> dict[str, Any]:
    versions = {"gauss-jax": __version__, "python": platform.python_version()}
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": shlex.join(sys.orig_argv),
        "versions": versions | {name: metadata.version(name) for name in LIBRARIES},
        "platform": platform.platform(),
        "processes": jax.process_count(),
        "devices": [device.device_kind for device in jax.devices()],
    }
