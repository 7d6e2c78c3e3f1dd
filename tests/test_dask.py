"""What goes wrong on a Dask cluster costs one line, and only the jobs at fault."""

import os
import threading
import time
from contextlib import contextmanager

import pytest
from distributed import LocalCluster

from gauss_jax import GaussJaxError
from gauss_jax.batch import cluster
from gauss_jax.batch.jobs import Job, Outcome

pytestmark = pytest.mark.slow


def work(due, scratch):
    (name,) = due
    time.sleep(0.2)
    if name == "deadly":
        os._exit(1)
    yield Outcome(name, {})


def causes(local, names, scratch):
    jobs = [(Job((), work), [name]) for name in names]
    found = cluster.on_cluster(local.scheduler_address, jobs, scratch)
    return {outcome.name: outcome.cause for _, (outcome,) in found}


@contextmanager
def workers(count):
    """Each runs under a nanny, which starts it again if it dies."""
    quiet = {"dashboard_address": None, "scheduler_kwargs": {"allowed_failures": 0}}
    with LocalCluster(n_workers=count, threads_per_worker=1, host="127.0.0.1", **quiet) as local:
        yield local


def test_a_job_that_kills_its_worker_fails_alone_and_another_version_is_refused(
    tmp_path, monkeypatch
):
    with workers(1) as local:
        found = causes(local, ["deadly", "a", "b"], tmp_path)
        assert "kills its worker" in found.pop("deadly")
        assert found == {"a": None, "b": None}
        monkeypatch.setattr(cluster, "__version__", "0.0.1")
        assert "this command has 0.0.1" in causes(local, ["a"], tmp_path)["a"]


def test_no_workers_and_then_no_scheduler_take_a_line_each(tmp_path, caplog):
    with workers(0) as local:
        threading.Timer(2, local.close).start()
        with pytest.raises(GaussJaxError, match="the scheduler is gone"):
            causes(local, ["a"], tmp_path)
    assert "has no workers" in caplog.text
