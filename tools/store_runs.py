"""Store a tiny run of each task in `tests/stored_runs`, which every later version must open.

    python -m tools.store_runs

Run this once for each new format version. It never replaces an archive.
"""

import json
import shutil
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

import gauss_jax
from gauss_jax.segmentation.data.scenes import generate_scene
from gauss_jax.training.stored import FORMAT_VERSION
from tests.helpers import ROOT, tiny_config


def outputs(run: Path) -> np.ndarray:
    """What a stored run's model gives for a fixed input."""
    model: Any = gauss_jax.load(run)
    points = np.random.RandomState(0).normal(0, 0.3, (2, 16, 3)).astype(np.float32)
    if run.name == "pair":
        return np.concatenate(model.remap(*points))
    if run.name == "template":
        return np.asarray(jax.jit(model.model.apply)(model.variables, *points))
    cloud = generate_scene(np.random.default_rng(0), side=8).xyz
    return gauss_jax.segment(cloud, model, return_confidence=True)[1]


def main() -> None:
    archive = ROOT / f"tests/stored_runs/format_{FORMAT_VERSION}"
    if archive.with_suffix(".zip").exists():
        raise SystemExit(f"{archive}.zip exists")
    with tempfile.TemporaryDirectory() as scratch:
        for name in ("pair", "template", "stpc", "aerial"):
            run = Path(scratch) / name
            gauss_jax.train(tiny_config(name), run)
            np.save(run.with_suffix(".npy"), outputs(run))
            # These name the machine that wrote them.
            shutil.rmtree(run / "tensorboard")
            (run / "log.txt").unlink()
            record = json.loads((run / "config.json").read_text())
            del record["environment"]
            (run / "config.json").write_text(json.dumps(record, indent=2))
            for marker in run.rglob("commit_success.txt"):
                marker.write_text("")
        shutil.make_archive(str(archive), "zip", scratch)


if __name__ == "__main__":
    main()
