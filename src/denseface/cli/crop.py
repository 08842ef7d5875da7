"""`denseface crop`."""

import argparse

from denseface.batch.crop_job import CropProcessor
from denseface.batch.jobs import plan_jobs
from denseface.batch.outputs import OverwriteGuard
from denseface.batch.runner import run_batch
from denseface.batch.writers.manifest import MANIFEST_NAME, ManifestWriter
from denseface.cli import common
from denseface.render.align import ARCFACE_SIZE

EXAMPLES = """\
denseface crop photos -o crops
denseface crop photos -o crops --margin 0.3 --size 256 --format jpg
denseface crop clip.mp4 -o crops --best-per-track
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=common.parse_output_directory,
        required=True,
        metavar="DIR",
        help=f"the directory for the crops and {MANIFEST_NAME}",
    )
    parser.add_argument(
        "--size",
        type=int,
        metavar="PX",
        help=f"the side of each square crop (default: {ARCFACE_SIZE}; with --margin, the box's own size)",
    )
    parser.add_argument(
        "--margin",
        type=float,
        metavar="FRACTION",
        help="crop the box with this fraction added on each side (default: align to the ArcFace template)",
    )
    parser.add_argument("--format", choices=("png", "jpg"), default="png", help="the crops' file format")
    parser.add_argument("--best-per-track", action="store_true", help="in video, keep the best crop of each track")
    common.add_batch_arguments(parser)
    common.add_detector_arguments(parser)


def run(args: argparse.Namespace) -> int:
    writer = ManifestWriter(args.output)
    inputs = common.find_command_inputs(args, [args.output])
    jobs = plan_jobs(inputs.files, args.output, lambda file: f"{file.relative_path}.{args.format}")
    detector = common.build_detector(args, inputs.files)
    processor = CropProcessor(detector, OverwriteGuard(inputs.files), args.size, args.margin, args.best_per_track)
    config = common.build_run_config(args)
    summary = run_batch(processor, jobs, inputs, output_path=args.output, writer=writer, config=config)
    return common.report_summary(summary)
