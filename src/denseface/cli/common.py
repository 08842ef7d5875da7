"""Arguments that several commands share. The rest of the package is imported on use, to keep start-up short."""

import argparse
import json
import os
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from denseface.utils.text import escape_unprintable
from denseface.utils.threads import count_available_cores

if TYPE_CHECKING:
    from denseface.batch.inputs import InputFile, InputSet
    from denseface.batch.runner import RunConfig
    from denseface.batch.summary import BatchSummary
    from denseface.detector import Detector


def print_error(message: str) -> None:
    print(f"denseface: {escape_unprintable(message)}", file=sys.stderr)


def parse_setting(text: str) -> tuple[str, Any]:
    name, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE, got {text!r}")
    try:
        return name, json.loads(value.lower())
    except ValueError:
        return name, value


def parse_positive_integer(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected an integer >= 1, got {text!r}")
    return int(text)


def parse_output_path(text: str) -> Path:
    """An output that cannot be standard output. An empty string, as from an unset variable, is not `.`."""
    if text == "-":
        raise argparse.ArgumentTypeError("expected a path, got '-': this output cannot go to standard output")
    if not text:
        raise argparse.ArgumentTypeError("expected a path, got ''")
    return Path(text)


def parse_output_directory(text: str) -> Path:
    """A directory. A new name with an image or video suffix is taken as a mistake, unless it ends in a separator."""
    from denseface.media.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES

    path = parse_output_path(text)
    if os.path.splitext(text)[1].lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES and not path.is_dir():
        raise argparse.ArgumentTypeError(f"expected a directory, got the file name {text!r}")
    return path


def add_settings_argument(parser: argparse.ArgumentParser, owner: str) -> None:
    """Add `--set`, for the settings of `owner`, such as "the model"."""
    help_text = f"change a setting of {owner}; can be repeated"
    parser.add_argument("--set", type=parse_setting, action="append", default=[], metavar="NAME=VALUE", help=help_text)


def add_classes_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--classes", type=lambda text: text.split(","), default=[], metavar="A,B", help="the class names that are faces"
    )


def add_detector_arguments(
    parser: argparse.ArgumentParser, threshold_help: str = "the model's own", default_model: str = "default"
) -> None:
    """Add the arguments of `build_detector`, and `--workers`. `threshold_help` describes the default threshold."""
    from denseface.models.registry import list_bundled_models

    model_help = f"{', '.join(list_bundled_models())}, or a model's directory (default: %(default)s)"
    parser.add_argument("--model", default=default_model, metavar="M", help=model_help)
    parser.add_argument("--threshold", type=float, metavar="T", help=f"the minimum score (default: {threshold_help})")
    parser.add_argument(
        "--min-size",
        type=float,
        metavar="PX",
        help="the minimum face size; larger is faster (default: chosen from the model and the image size)",
    )
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the model runs")
    parser.add_argument(
        "--workers",
        type=parse_positive_integer,
        default=count_available_cores(),
        metavar="N",
        help="the number of threads (default: all cores)",
    )
    add_settings_argument(parser, "the model")


def add_input_arguments(parser: argparse.ArgumentParser, include_hidden: bool = False) -> None:
    """Add the arguments of `find_command_inputs`. With `include_hidden`, hidden directories are always searched."""
    parser.add_argument(
        "paths", nargs="+", metavar="PATH", help="files, directories, or - for a list on standard input"
    )
    parser.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="GLOB",
        help="omit the files and directories that match, such as '*.png' or 2019/drafts; can be repeated",
    )
    if include_hidden:
        parser.set_defaults(include_hidden=True)
    else:
        parser.add_argument("--include-hidden", action="store_true", help="search hidden and thumbnail directories too")


def add_batch_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `build_run_config` that `add_detector_arguments` does not."""
    parser.add_argument(
        "--resume",
        action="store_true",
        help="bring the output up to date: process only new, changed and failed files, and delete the outputs of "
        "deleted ones",
    )
    parser.add_argument(
        "--ray", nargs="?", const="local", metavar="ADDRESS", help="run on Ray: a local instance, or a cluster"
    )


def find_command_inputs(args: argparse.Namespace, output_paths: Iterable[str | Path] = ()) -> InputSet:
    from denseface.batch.inputs import find_inputs

    return find_inputs(args.paths, output_paths, exclude=args.exclude, include_hidden=args.include_hidden)


def build_run_config(args: argparse.Namespace) -> RunConfig:
    from denseface.batch.runner import RunConfig

    return RunConfig(
        worker_count=args.workers,
        resume=args.resume,
        ray_address=args.ray,
        device=args.device,
        report_message=print_error,
    )


def select_thread_count(args: argparse.Namespace, files: Sequence[InputFile]) -> int:
    """The threads for one detector call. If that is 1, OpenCV is limited to one thread as well."""
    import cv2

    from denseface.batch.jobs import count_detector_threads

    thread_count = 1 if getattr(args, "ray", None) else count_detector_threads(files, args.workers)
    if thread_count == 1:
        cv2.setNumThreads(1)
    return thread_count


def build_detector(args: argparse.Namespace, files: Sequence[InputFile]) -> Detector:
    from denseface.detector import Detector

    return Detector(
        args.model,
        threshold=args.threshold,
        min_size=args.min_size,
        threads=select_thread_count(args, files),
        device=args.device,
        settings=dict(args.set),
    )


def report_summary(summary: BatchSummary) -> int:
    """Print what a run did to standard error, and return the exit status."""
    print(escape_unprintable(summary.format_counts()), file=sys.stderr)
    return 1 if summary.errors else 0
