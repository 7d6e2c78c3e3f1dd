"""The `gauss-jax` command. Its imports are lazy, so that --help is instant."""

import argparse
import gc
import io
import logging
import os
import sys
from pathlib import Path

lazy import jax

from gauss_jax import __version__, runtime, tasks
from gauss_jax.choices import CHECKPOINT_KINDS, METRES_PER_UNIT, SHIPPED
from gauss_jax.errors import GaussJaxError
from gauss_jax.interrupts import reliable_interrupts
lazy from gauss_jax.matching.commands.match import match_files
lazy from gauss_jax.matching.commands.register import register_files
lazy from gauss_jax.matching.paper.state_dict import import_state_dict
lazy from gauss_jax.samples import write_samples
lazy from gauss_jax.segmentation.command import segment_files
lazy from gauss_jax.segmentation.evaluation.comparison import score_files
lazy from gauss_jax.studies import run_study
lazy from gauss_jax.training import hosts
lazy from gauss_jax.training.export import export_run
lazy from gauss_jax.training.runs import open_run
lazy from gauss_jax.training.workdir import create_run

log = logging.getLogger("gauss_jax")


def _train(args: argparse.Namespace) -> None:
    runtime.keep_freed_memory()  # Before JAX starts its threads.
    if _is_job(args):
        _join_processes(args)
    config = tasks.load_config(args.config, *args.overrides)
    path = tasks.config_file(args.config)
    tasks.train(
        config, args.workdir or (path.parent if path.suffix == ".json" else f"runs/{path.stem}")
    )


def _is_job(args: argparse.Namespace) -> bool:
    return args.run is _train and bool(args.multihost or args.coordinator)


def _join_processes(args: argparse.Namespace) -> None:
    if args.multihost:
        hosts.join_cluster(args.multihost, args.local_devices)
    else:
        hosts.join_by_hand(args.coordinator, args.processes, args.process_id, args.local_devices)
    if jax.process_index():
        log.setLevel(logging.WARNING)


def _evaluate(args: argparse.Namespace) -> None:
    runtime.keep_freed_memory()
    source, selection = args.workdir or args.model, (args.limit, args.split, args.votes)
    report = tasks.evaluate(source, args.data, args.out, args.checkpoint, *selection)
    print(report.text)


def _match(args: argparse.Namespace) -> None:
    match_files(args)


def _register(args: argparse.Namespace) -> None:
    runtime.keep_freed_memory(large_blocks=False)
    register_files(args)


def _segment(args: argparse.Namespace) -> None:
    runtime.keep_freed_memory(large_blocks=False)
    segment_files(args)


def _score(args: argparse.Namespace) -> None:
    print(score_files(args).text)


def _import_torch(args: argparse.Namespace) -> None:
    config, variables = import_state_dict(args.file)
    create_run(args.workdir, config, variables, f"the data of {args.file.name}")
    log.info("Imported %s into %s.", args.file, args.workdir)


def _export(args: argparse.Namespace) -> None:
    source = args.workdir or args.model
    export_run(open_run(source, args.checkpoint), args.out, [source])
    log.info("Exported %s to %s.", source, args.out)


def _samples(args: argparse.Namespace) -> None:
    write_samples(args.out)
    log.info("%s holds a template, scans, creatures, and tiles with their reference.", args.out)


def _study(args: argparse.Namespace) -> None:
    runtime.keep_freed_memory()
    print(run_study(args).text)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "gauss-jax", description="Match, register and segment point clouds."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(name: str, run: object, summary: str) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        sub.set_defaults(run=run)
        return sub

    def add_checkpoint(sub: argparse.ArgumentParser) -> None:
        about = "'best' is by training loss, as in the paper (default: latest)"
        sub.add_argument("--checkpoint", choices=CHECKPOINT_KINDS, default="latest", help=about)

    def add_model(sub: argparse.ArgumentParser, shipped: str) -> None:
        sub.add_argument("--model", default=shipped, help="a run folder or exported .npz")

    def add_columns(sub: argparse.ArgumentParser) -> None:
        about = "in text files: the coordinates' columns, by name or by number from 1"
        sub.add_argument("--columns", metavar="X,Y,Z", help=about)

    def add_scan_units(sub: argparse.ArgumentParser) -> None:
        about = "those of the scan of a person, so that it is read at life size"
        sub.add_argument("--units", choices=METRES_PER_UNIT, help=about)

    def add_scheduler(sub: argparse.ArgumentParser) -> None:
        about = "for a folder: run on this Dask cluster, over a shared file system"
        sub.add_argument("--scheduler", metavar="ADDRESS", help=about)

    def add_test_data(sub: argparse.ArgumentParser) -> None:
        sub.add_argument("--data", help="test data (default: the run's held-out data)")
        sub.add_argument("--limit", type=_positive, help="score only this many pairs or clouds")
        about = "for segmentation: training, validation, test, or names of clouds or sequences"
        sub.add_argument("--split", help=about)
        about = "for segmentation: passes to average (default: the run's data.votes)"
        sub.add_argument("--votes", type=_positive, help=about)

    def add_source(sub: argparse.ArgumentParser) -> None:
        source = sub.add_mutually_exclusive_group(required=True)
        source.add_argument("--workdir", type=_folder, help="a run folder")
        source.add_argument("--model", help=f"an exported .npz, or one of {', '.join(SHIPPED)}")

    sub = command("match", _match, "Find dense correspondences between two shapes.")
    sub.add_argument("a", type=Path, help="a mesh or point cloud")
    sub.add_argument("b", type=Path, help="another, or a folder of them")
    sub.add_argument("--out", type=Path, required=True, help="the folder for the results")
    add_model(sub, "human")
    sub.add_argument("--transfer", type=Path, help="values to carry to B: a row per point of A")
    sub.add_argument("--landmarks", type=Path, help="points of A to find on B: indices or x y z")
    add_columns(sub)
    add_scan_units(sub)
    sub.add_argument("--one-based", action="store_true", help="also write 1-based .map files")
    sub.add_argument("--no-refine", action="store_true", help="use the network's output as it is")
    sub.add_argument(
        "--no-pictures", action="store_true", help="skip the PNG, the HTML and the coloured copies"
    )
    add_scheduler(sub)
    add_checkpoint(sub)

    sub = command("register", _register, "Fit a template mesh onto a scan, whole or partial.")
    sub.add_argument("template", type=Path, help="a mesh, or a folder of them with --landmarks")
    sub.add_argument("scan", type=Path, help="a mesh or point cloud, or a folder of them")
    sub.add_argument("--out", type=Path, required=True, help="the OBJ or PLY to write, or a folder")
    add_model(sub, "human")
    sub.add_argument(
        "--landmarks", type=Path, help="points of the template to find on the scan; or a folder"
    )
    sub.add_argument(
        "--scan-landmarks",
        type=Path,
        help="where those lie on the scan, to pull the fit; or a folder",
    )
    sub.add_argument(
        "--sequence", action="store_true", help="blend each frame with the last, against jitter"
    )
    sub.add_argument(
        "--format", choices=("obj", "ply"), help="for a folder (default: as the template)"
    )
    add_columns(sub)
    add_scan_units(sub)
    sub.add_argument("--no-pictures", action="store_true", help="skip the PNG")
    add_scheduler(sub)
    add_checkpoint(sub)

    sub = command("segment", _segment, "Give each point of a cloud a class.")
    sub.add_argument("input", type=Path, help="a LAS, LAZ, PLY or text file, or a folder of them")
    sub.add_argument("--out", type=Path, required=True, help="the file or folder to write")
    add_model(sub, "aerial")
    sub.add_argument("--crs", help="overrides each file's own, as EPSG:2263 or EPSG:26915+6360")
    sub.add_argument("--units", choices=METRES_PER_UNIT, help="overrides those of the CRS")
    add_columns(sub)
    sub.add_argument("--confidence", action="store_true", help="add a confidence to each point")
    sub.add_argument("--preview", action="store_true", help="write a PNG beside each output")
    sub.add_argument(
        "--relabel-all",
        action="store_true",
        help="also relabel the LAS classes that are kept by default, such as noise and water",
    )
    sub.add_argument("--votes", type=_positive, help="passes to average (default: 1 to 4, by size)")
    sub.add_argument(
        "--keep", type=_codes, default=(), metavar="CODES", help="classes to leave, as 2,9"
    )
    sub.add_argument("--terrain", action="store_true", help="write a GeoTIFF of the ground too")
    sub.add_argument(
        "--cell-size", type=_length, help="of --terrain, in the file's units (default: 1)"
    )
    about = "the classes that make the terrain (default: 2,9,8,11)"
    sub.add_argument("--terrain-classes", type=_codes, metavar="CODES", help=about)
    sub.add_argument("--height-above-ground", action="store_true", help="add it to each point")
    add_scheduler(sub)
    add_checkpoint(sub)

    sub = command("score", _score, "Compare two labellings, or a terrain with checkpoints.")
    sub.add_argument("result", type=Path, help="a LAS, LAZ, PLY or labels file, or a folder")
    sub.add_argument(
        "reference", type=Path, help="the same, with the true classes; or a table of checkpoints"
    )
    add_columns(sub)
    sub.add_argument("--out", type=Path, default=Path("runs/score"), help="(default: runs/score)")
    sub.add_argument(
        "--merge",
        type=_codes,
        action="append",
        default=[],
        metavar="CODES",
        help="count as the first, as 3,4,5",
    )
    sub.add_argument(
        "--name",
        action="append",
        default=[],
        dest="names",
        metavar="CODE=NAME",
        help="name a class",
    )
    sub.add_argument("--units", choices=METRES_PER_UNIT, help="overrides the CRS")

    sub = command("train", _train, "Train or resume. Override settings with --config.KEY=VALUE.")
    names = ", ".join(tasks.built_in_configs())
    sub.add_argument(
        "--config", required=True, help=f"a config file, a run's config.json, or one of {names}"
    )
    sub.add_argument("--workdir", help="the run folder (default: runs/<config name>)")
    sub.add_argument(
        "--multihost",
        nargs="?",
        const="auto",
        choices=("auto", "slurm", "ompi"),
        help="join a cluster's job; auto also finds TPU pods",
    )
    sub.add_argument("--coordinator", metavar="HOST:PORT", help="or name process 0 yourself")
    sub.add_argument("--processes", type=_positive, help="with --coordinator: how many there are")
    sub.add_argument("--process-id", type=int, help="with --coordinator: which one this is")
    sub.add_argument("--local-devices", type=_codes, metavar="0,1", help="this process's GPUs")

    sub = command("evaluate", _evaluate, "Score a model; print a table, write JSON and a plot.")
    add_source(sub)
    sub.add_argument(
        "--out", type=Path, help="the folder for the results (default: the run's, or in runs/)"
    )
    add_test_data(sub)
    add_checkpoint(sub)

    sub = command("study", _study, "Regenerate a table or figure of the papers.")
    studies = ("compare", "heads", "attention", "errors", "curves", "coefficients", "sweep")
    sub.add_argument("study", choices=studies)
    sub.add_argument("runs", nargs="+", help="run folders; for 'sweep', the name of a sweep")
    sub.add_argument("--out", type=Path, required=True, help="the folder for the results")
    sub.add_argument("--config", help="for 'sweep': the config to vary, with --config.KEY=VALUE")
    sub.add_argument("--seeds", type=_positive, default=1, help="for 'sweep': runs per variant")
    sub.add_argument("--point", type=int, default=0, help="for 'attention' and 'coefficients'")
    add_test_data(sub)
    add_checkpoint(sub)

    sub = command("samples", _samples, "Write generated shapes and tiles to try the commands on.")
    sub.add_argument("out", type=Path, help="the folder to write")

    sub = command("import-torch", _import_torch, "Turn the authors' .pt state dict into a run.")
    sub.add_argument("file", type=Path)
    sub.add_argument("--workdir", required=True, help="the run folder to create")

    sub = command("export", _export, "Write a run's weights as one file.")
    add_source(sub)
    about = "a small .npz for gauss-jax, or a float32 .safetensors for PyTorch"
    sub.add_argument("--out", type=Path, required=True, help=about)
    add_checkpoint(sub)
    return parser


def _folder(text: str) -> str:
    """A run folder called "human" is not the shipped model."""
    return f"./{text}" if text in SHIPPED else text


def _positive(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a whole number above 0")
    return int(text)


def _codes(text: str) -> tuple[int, ...]:
    if not all(code.strip().isdigit() for code in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text} is not a list of whole numbers, such as 2,9")
    return tuple(map(int, text.split(",")))


def _length(text: str) -> float:
    if not 0.01 <= float(text) <= 1e6:
        raise argparse.ArgumentTypeError(f"{text} is not from 0.01 to 1,000,000")
    return float(text)


def main(argv: list[str] | None = None) -> None:
    parser = _parser()
    args, overrides = parser.parse_known_args(argv)
    if overrides and not getattr(args, "config", None):
        parser.error(f"unrecognized arguments: {' '.join(overrides)}")
    args.overrides = overrides
    for stream in (sys.stdout, sys.stderr):  # Not every code page has σ, or a file's name.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    log.handlers, log.propagate = [logging.StreamHandler()], False
    log.setLevel(logging.INFO)
    for library in ("absl", "trimesh"):  # They log tracebacks of what they raise or pass over.
        logging.getLogger(library).setLevel(logging.CRITICAL)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    gc.set_threshold(100_000)  # By default, collections during imports and tracing cost seconds.
    try:
        os.environ.update(runtime.NO_SPINNING | os.environ)
        runtime.compile_quickly_on_gpus()
        # Only process 0 would write the cache, and then skip autotuning that the others wait for.
        if not _is_job(args):
            runtime.cache_compilations()
        with reliable_interrupts():
            args.run(args)
        sys.stdout.flush()
    except GaussJaxError as error:
        print(f"gauss-jax: {error}", file=sys.stderr)
        sys.exit(1)
    except BrokenPipeError:  # Its reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except KeyboardInterrupt:
        sys.exit(130)
