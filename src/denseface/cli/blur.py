"""`denseface blur`."""

import argparse
import os
import re
from collections.abc import Sequence
from pathlib import Path

from PIL import ImageColor

from denseface.anonymization.mask_file import MaskFile
from denseface.anonymization.planning import MaskPlanner
from denseface.anonymization.rendering import RenderConfig
from denseface.batch.blur_job import BlurProcessor, MaskFileWriter, build_mask_jobs, get_output_name
from denseface.batch.inputs import InputFile
from denseface.batch.jobs import FileJob
from denseface.batch.outputs import OverwriteGuard, plan_output_paths
from denseface.batch.runner import run_batch
from denseface.cli import common
from denseface.errors import UsageError
from denseface.media.formats import get_format_by_suffix
from denseface.media.output_formats import validate_target
from denseface.models.registry import get_most_accurate_model
from denseface.render.blur import DEFAULT_COLOR, DEFAULT_MARGIN, MASK_SHAPES, MASK_STYLES, Color, MaskConfig

EXAMPLES = """\
denseface blur photos -o anonymous
denseface blur clip.mp4 -o clip-anonymous.mp4 --style solid --color gray --drop-audio
denseface blur clip.mp4 -o out --save-masks masks.jsonl
denseface blur clip.mp4 -o out --masks masks.jsonl
"""
THRESHOLD_HELP = "lower for small faces than for large ones"
FILE_SUFFIX_PATTERN = re.compile(r"\.[a-z][a-z0-9]{2,3}$", re.IGNORECASE)


def parse_color(text: str) -> Color:
    try:
        if re.fullmatch(r"\d+(, *\d+){2}", text):
            red, green, blue = map(int, text.split(","))
        else:
            red, green, blue = ImageColor.getrgb(f"#{text}" if re.fullmatch("[0-9a-fA-F]{6}", text) else text)[:3]
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected a color name, #RRGGBB or R,G,B, got {text!r}") from None
    return red, green, blue


def parse_output(text: str) -> str:
    """Validate `-o`, keeping a trailing separator, which marks a directory."""
    common.parse_output_path(text)
    return text


def add_mask_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `build_render_config`."""
    parser.add_argument("--style", choices=MASK_STYLES, default="blur", help="what replaces a face")
    parser.add_argument("--shape", choices=MASK_SHAPES, default="ellipse", help="the outline of a mask")
    parser.add_argument(
        "--margin", type=float, default=DEFAULT_MARGIN, metavar="FRACTION", help="of a box's size, added on each side"
    )
    parser.add_argument("--color", type=parse_color, help="of --style solid: a name, #RRGGBB or R,G,B (default: black)")
    parser.add_argument("--keep-location", action="store_true", help="keep the GPS position")
    parser.add_argument("--drop-audio", action="store_true", help="omit a video's audio")


def add_planner_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the arguments of `build_planner`."""
    common.add_detector_arguments(parser, THRESHOLD_HELP, get_most_accurate_model())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser, include_hidden=True)
    parser.add_argument(
        "-o", "--output", type=parse_output, required=True, metavar="OUT", help="a directory, or a file for one input"
    )
    add_mask_arguments(parser)
    parser.add_argument(
        "--save-masks", type=common.parse_output_path, metavar="FILE", help="write the applied masks to a mask file"
    )
    parser.add_argument("--masks", type=Path, metavar="FILE", help="apply a mask file instead of detecting faces")
    common.add_batch_arguments(parser)
    add_planner_arguments(parser)


def build_render_config(args: argparse.Namespace) -> RenderConfig:
    if args.color is not None and args.style != "solid":
        raise UsageError(f"--color requires --style solid, got --style {args.style}")
    mask_config = MaskConfig(args.style, args.shape, args.margin, args.color or DEFAULT_COLOR)
    return RenderConfig(mask_config, args.keep_location, args.drop_audio)


def build_planner(args: argparse.Namespace, files: Sequence[InputFile]) -> MaskPlanner:
    thread_count = common.select_thread_count(args, files)
    return MaskPlanner(args.model, args.threshold, args.min_size, thread_count, args.device, dict(args.set))


def plan_targets(files: Sequence[InputFile], output: str | Path) -> list[Path]:
    """Return each input's absolute output path, given `-o`: a directory, or the only input's output file."""
    text = os.fspath(output)
    has_media_suffix = get_format_by_suffix(text) is not None
    has_file_suffix = has_media_suffix or (len(files) == 1 and FILE_SUFFIX_PATTERN.search(text))
    if not has_file_suffix or text.endswith(("/", os.sep)) or os.path.isdir(text):
        return plan_output_paths(files, Path(text), get_output_name)
    if len(files) != 1:
        raise UsageError(f"{text}: is one file's name, but there are {len(files)} inputs; name a directory")
    OverwriteGuard(files).check(text)
    if not files[0].error:
        validate_target(files[0].path, text)
    return [Path(os.path.abspath(text))]


def _validate_mask_arguments(args: argparse.Namespace, output_paths: Sequence[Path]) -> None:
    if args.masks and (args.threshold is not None or args.min_size is not None or args.set):
        raise UsageError("--threshold, --min-size and --set have no effect with --masks, which detects nothing")
    if args.save_masks is None:
        return
    if args.masks and args.masks.resolve() == args.save_masks.resolve():
        raise UsageError(f"{args.save_masks}: is read by --masks, and would be overwritten; choose another file")
    if args.save_masks.is_dir() or Path(os.path.abspath(args.save_masks)) in (
        Path(os.path.abspath(args.output)),
        *output_paths,
    ):
        raise UsageError(f"{args.save_masks}: --save-masks must name a file other than the outputs")


def run(args: argparse.Namespace) -> int:
    render_config = build_render_config(args)
    inputs = common.find_command_inputs(args, [args.output])
    output_paths = plan_targets(inputs.files, args.output)
    _validate_mask_arguments(args, output_paths)
    if args.masks:
        planner = None
        jobs = build_mask_jobs(inputs.files, output_paths, MaskFile.read(args.masks))
    else:
        planner = build_planner(args, inputs.files)
        jobs = list(map(FileJob, inputs.files, output_paths, strict=True))
    writer = MaskFileWriter(args.save_masks) if args.save_masks else None
    processor = BlurProcessor(planner, render_config, reports_masks=writer is not None)
    run_config = common.build_run_config(args)
    summary = run_batch(processor, jobs, inputs, output_path=Path(args.output), writer=writer, config=run_config)
    for name in summary.faceless_names:
        common.print_error(f"{name}: {'the mask file hides nothing' if args.masks else 'no face found'}")
    return common.report_summary(summary)
