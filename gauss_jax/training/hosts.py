"""Join the processes of a job on several hosts."""

import os
import re
from typing import Any

import jax

from gauss_jax.errors import GaussJaxError, first_line

LOOPBACK = "localhost", "127.0.0.1", "[::1]"


def join_cluster(kind: str, devices: tuple[int, ...] | None) -> None:
    """`kind` is one of JAX's detection methods. With "auto", JAX may ask cloud metadata hosts."""
    if devices is None and (place := _place_on_node()):
        devices = _own_devices(*place)
    _initialize(
        f"--multihost={kind}",
        cluster_detection_method=None if kind == "auto" else kind,
        local_device_ids=devices,
    )


def _place_on_node() -> tuple[int, int] | None:
    """This task's number among those that see the same GPUs, and how many they are."""
    variables = os.environ
    if count := variables.get("OMPI_COMM_WORLD_LOCAL_SIZE"):
        return int(variables["OMPI_COMM_WORLD_LOCAL_RANK"]), int(count)
    if "SLURM_GPUS_PER_TASK" in variables:
        return 0, 1
    if layout := variables.get("SLURM_STEP_TASKS_PER_NODE"):  # Such as 4(x2),3.
        runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", layout)
        counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
        return int(variables["SLURM_LOCALID"]), counts[int(variables.get("SLURM_NODEID", 0))]
    return None


def _own_devices(number: int, tasks: int) -> tuple[int, ...] | None:
    """An equal share of the visible GPUs. To JAX, an empty tuple is all of them."""
    if os.environ.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    if tasks == 1:
        return ()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    count = len(visible.split(",")) if visible else tasks
    share = count // tasks
    return tuple(range(number * share, (number + 1) * share)) or (number % count,)


def join_by_hand(
    coordinator: str, processes: int | None, number: int | None, devices: tuple[int, ...] | None
) -> None:
    if processes is None or number is None:
        raise GaussJaxError("--coordinator needs --processes and --process-id")
    is_one_host = coordinator.rpartition(":")[0] in LOOPBACK
    if is_one_host and devices is None:  # Left alone, each would claim every GPU.
        devices = _own_devices(number, processes)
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
