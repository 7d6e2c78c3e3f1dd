"""Join the processes of a job on several hosts."""

import os
from typing import Any

import jax

from gauss_jax.errors import GaussJaxError, first_line

LOOPBACK = "localhost", "127.0.0.1", "[::1]"
VISIBLE_DEVICES = "CUDA_VISIBLE_DEVICES", "JAX_LOCAL_DEVICE_IDS"


def join_cluster(kind: str) -> None:
    """`kind` is one of JAX's detection methods. With "auto", JAX may ask cloud metadata hosts."""
    _initialize(f"--multihost={kind}", cluster_detection_method=None if kind == "auto" else kind)


def join_by_hand(
    coordinator: str, processes: int | None, number: int | None, devices: tuple[int, ...] | None
) -> None:
    if processes is None or number is None:
        raise GaussJaxError("--coordinator needs --processes and --process-id")
    is_one_host = coordinator.rpartition(":")[0] in LOOPBACK
    if is_one_host and processes > 1 and not any(map(os.environ.get, VISIBLE_DEVICES)):
        devices = devices or (number,)  # Left alone, each would claim every GPU.
    _initialize(
        f"--coordinator={coordinator}",
        coordinator_address=coordinator,
        num_processes=processes,
        process_id=number,
        local_device_ids=devices,
        cluster_detection_method="deactivate",
        # A host's own name may stand for 127.0.1.1, which no other host can reach.
        coordinator_bind_address=coordinator if is_one_host else None,
        heartbeat_timeout_seconds=30,
        shutdown_timeout_seconds=30,
    )


def _initialize(option: str, **settings: Any) -> None:
    # That service would swallow SIGTERM until the loop sets its own handler.
    jax.config.update("jax_enable_preemption_service", False)
    try:
        jax.distributed.initialize(**settings)
    except (ValueError, LookupError, RuntimeError) as error:
        raise GaussJaxError(f"{option}: cannot join the job: {first_line(error)}") from error
