"""`denseface detect`."""

import argparse
import os
import sys
from pathlib import Path

from denseface.batch.inputs import InputSet
from denseface.batch.jobs import FileJob, plan_jobs
from denseface.batch.outputs import OverwriteGuard, validate_output_directory
from denseface.batch.processors import DetectProcessor, get_drawing_name
from denseface.batch.runner import run_batch
from denseface.batch.writers.base import ResultWriter
from denseface.batch.writers.text import TEXT_FORMATS, TextWriter
from denseface.cli import common
from denseface.errors import UsageError
from denseface.media.formats import IMAGE_SUFFIXES, VIDEO_SUFFIXES
from denseface.utils.atomic import is_special_file

EXAMPLES = """\
denseface detect photo.jpg
denseface detect photos -o faces.csv --draw drawn
denseface detect photos -o faces.jsonl --exclude '*.png' --resume
denseface detect photos --format xmp
denseface detect photos --format yolo -o dataset --keypoints
"""
DIRECTORY_FORMATS = ("yolo", "xmp")
FORMATS = (*TEXT_FORMATS, "coco", *DIRECTORY_FORMATS)
# The formats that a file of each suffix may hold. The first is the default.
FORMATS_BY_SUFFIX = {".jsonl": ("jsonl",), ".ndjson": ("jsonl",), ".csv": ("csv",), ".json": ("coco", "jsonl")}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        metavar="OUT",
        help="a .jsonl, .csv or .json (coco) file, or a directory for yolo and xmp "
        "(default: standard output; for xmp, beside the images)",
    )
    parser.add_argument(
        "--format", choices=FORMATS, help="default: from the suffix of OUT; else table on a terminal; else jsonl"
    )
    parser.add_argument("--keypoints", action="store_true", help="with yolo, add the landmarks as keypoints")
    parser.add_argument("--region-name", metavar="NAME", help="with xmp, name each new region (default: unnamed)")
    parser.add_argument(
        "--draw", type=common.parse_output_directory, metavar="DIR", help="also write images with the faces drawn"
    )
    common.add_batch_arguments(parser)
    common.add_detector_arguments(parser)


def _select_format(args: argparse.Namespace) -> str:
    """The result format, checked against the output's suffix."""
    if args.output in (None, "-"):
        return args.format or ("table" if sys.stdout.isatty() else "jsonl")
    if os.path.isdir(args.output) and args.format in DIRECTORY_FORMATS:
        return args.format
    suffix = os.path.splitext(args.output)[1].lower()
    if suffix in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
        raise UsageError(f"{args.output}: results cannot be written as {suffix}; for images, use --draw DIR")
    if suffix not in FORMATS_BY_SUFFIX:
        if suffix and args.format is None:
            raise UsageError(
                f"{args.output}: expected the suffix {', '.join(FORMATS_BY_SUFFIX)}, or --format, got {suffix}"
            )
        return args.format or "jsonl"
    if args.format not in (None, *FORMATS_BY_SUFFIX[suffix]):
        raise UsageError(f"{args.output}: the suffix {suffix} does not fit --format {args.format}")
    return args.format or FORMATS_BY_SUFFIX[suffix][0]


def _select_output_path(args: argparse.Namespace, result_format: str) -> Path | None:
    """The results file or directory; None for standard output, or for sidecars beside the images."""
    if args.output == "" or (args.output == "-" and result_format in DIRECTORY_FORMATS):
        raise UsageError(f"--output must be a path for --format {result_format}, got {args.output!r}")
    if args.output in (None, "-"):
        if result_format == "yolo":
            raise UsageError("--format yolo needs --output DIR")
        return None
    path = Path(args.output)
    if result_format not in DIRECTORY_FORMATS and (path.is_dir() or not os.path.basename(args.output)):
        raise UsageError(f"{args.output}: is a directory, but --format {result_format} needs a file")
    validate_output_directory(path if result_format in DIRECTORY_FORMATS else path.parent)
    return path


def _validate_options(args: argparse.Namespace, result_format: str, output_path: Path | None) -> None:
    if args.keypoints and result_format != "yolo":
        raise UsageError(f"--keypoints needs --format yolo, got {result_format}")
    if args.region_name is not None and result_format != "xmp":
        raise UsageError(f"--region-name needs --format xmp, got {result_format}")
    if args.resume and result_format != "xmp" and (output_path is None or is_special_file(output_path)):
        raise UsageError("--resume needs --output, with a regular file or a directory")
    if args.resume and result_format == "table":
        raise UsageError("--resume needs a format other than table")


def _build_writer(args: argparse.Namespace, result_format: str, path: Path | None, inputs: InputSet) -> ResultWriter:
    if result_format in TEXT_FORMATS:
        return TextWriter(path, result_format)
    # Each of these writers is imported on use, because plain `detect` needs none of them.
    if result_format == "coco":
        from denseface.batch.writers.coco import CocoWriter

        return CocoWriter(path, args.workers)
    if result_format == "xmp":
        from denseface.batch.writers.xmp import XmpWriter

        return XmpWriter(path, args.region_name)
    from denseface.batch.writers.yolo import YoloWriter

    assert path is not None
    return YoloWriter(path, inputs.files, args.keypoints, args.workers)


def _list_result_paths(result_format: str, path: Path | None) -> list[Path]:
    """The files and directories of the results that input discovery must omit."""
    if path is None or result_format == "xmp":
        return []
    if result_format == "coco":
        from denseface.batch.writers.coco import get_frame_directory

        return [path, get_frame_directory(path)]
    if result_format == "yolo":
        from denseface.batch.writers.yolo import list_exported_image_directories

        return list_exported_image_directories(path)
    return [path]


def run(args: argparse.Namespace) -> int:
    result_format = _select_format(args)
    results_path = _select_output_path(args, result_format)
    _validate_options(args, result_format, results_path)
    own_paths = [args.draw] if args.draw else []
    inputs = common.find_command_inputs(args, own_paths + _list_result_paths(result_format, results_path))
    if result_format == "xmp":  # face regions describe still images only
        inputs.excluded_paths.update(file.path for file in inputs.files if file.is_video)
        inputs.files = [file for file in inputs.files if not file.is_video]
    writer = _build_writer(args, result_format, results_path, inputs)
    if args.draw:
        jobs = plan_jobs(inputs.files, args.draw, get_drawing_name)
    else:
        jobs = [FileJob(file) for file in inputs.files]
    guard = OverwriteGuard(inputs.files if args.draw else ())
    processor = DetectProcessor(common.build_detector(args, inputs.files), guard)
    config = common.build_run_config(args)
    summary = run_batch(processor, jobs, inputs, output_path=args.draw, writer=writer, config=config)
    if writer.path is None and result_format != "xmp" and not inputs.directories and not inputs.excluded_paths:
        return 1 if summary.errors else 0  # the printed results of named files need no summary
    return common.report_summary(summary)
