"""`gauss-jax segment`: clouds in, labelled clouds out."""

import argparse
import logging
from pathlib import Path

import numpy as np

from gauss_jax.errors import GaussJaxError
from gauss_jax.io.labelled import check_output, is_labelled_kind, write_labelled
from gauss_jax.io.output import check_replaceable, output_names, staged_folder
from gauss_jax.io.points import (
    CLOUD_SUFFIXES,
    LAS_SUFFIXES,
    file_units,
    preview_points,
    read_points,
)
from gauss_jax.io.shapes import shape_files
from gauss_jax.segmentation.api import label_file
from gauss_jax.segmentation.data.catalogue import class_names
from gauss_jax.segmentation.segmenter import load_model
from gauss_jax.training.runs import open_run

log = logging.getLogger(__name__)


def _plan(source: Path, out: Path) -> tuple[Path, dict[Path, str]]:
    """The output folder, and the name there of each input's result."""
    if source.is_dir():
        files = shape_files(source, CLOUD_SUFFIXES)
        if not files:
            raise GaussJaxError(f"{source}: holds no point cloud files")
    elif out.suffix and not out.is_dir():
        return out.parent, {source: out.name}
    else:
        files = [source]
    names = {
        file: file.name if file.suffix.lower() in (*LAS_SUFFIXES, ".ply") else f"{name}.labels"
        for file, name in zip(files, output_names(files), strict=True)
    }
    for file in files:  # Other programs go by the name, and the result is not COPC.
        if (plain := names[file].replace(".copc.", ".")) not in names.values():
            names[file] = plain
    return out, names


def segment_files(args: argparse.Namespace) -> None:
    folder, names = _plan(args.input, args.out)
    model = load_model(open_run(args.model, args.checkpoint))
    inputs, units = [*names, args.model], {}
    named = {name: is_labelled_kind for name in names.values() if folder / name == args.out}
    for source, name in names.items():  # Refuse what can be foreseen before any long work.
        units[source] = file_units(source, args.units, args.columns)
        check_replaceable(folder / name, inputs, named.get(name))
        check_output(source, folder / name, model.codes.tolist())
    titles = class_names(model.config.data, model.codes.tolist())
    with staged_folder(folder, inputs, named) as scratch:
        for source, name in names.items():
            labels, confidence = label_file(
                model, source, args.units, args.votes, args.relabel_all, args.columns
            )
            write_labelled(source, scratch / name, labels, confidence if args.confidence else None)
            if args.preview:
                from gauss_jax.viz.shapes import class_picture

                points = read_points(source, args.units, columns=args.columns)
                rows, xyz = preview_points(points, len(labels))
                class_picture(xyz, {source.name: labels[rows]}, titles).savefig(
                    scratch / f"{name}.png"
                )
            counts = {title: np.count_nonzero(labels == code) for code, title in titles.items()}
            shares = ", ".join(f"{title} {n / len(labels):.1%}" for title, n in counts.items() if n)
            log.info(
                "%s: %s points; %s. Units: %s.",
                folder / name,
                f"{len(labels):,}",
                shares,
                units[source].origin,
            )
