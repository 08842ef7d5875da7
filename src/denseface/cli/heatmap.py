"""`denseface heatmap`."""

import argparse

from denseface.batch.jobs import plan_jobs
from denseface.batch.outputs import OverwriteGuard
from denseface.batch.processors import HeatmapProcessor, get_heatmap_name
from denseface.batch.runner import run_batch
from denseface.cli import common

EXAMPLES = """\
denseface heatmap photo.jpg -o heatmaps
denseface heatmap photos -o heatmaps --model ddfd
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser)
    parser.add_argument(
        "-o", "--output", type=common.parse_output_directory, required=True, metavar="DIR", help="the output directory"
    )
    common.add_batch_arguments(parser)
    common.add_detector_arguments(parser, "none; it has no effect here")


def run(args: argparse.Namespace) -> int:
    inputs = common.find_command_inputs(args, [args.output])
    jobs = plan_jobs(inputs.files, args.output, get_heatmap_name)
    processor = HeatmapProcessor(common.build_detector(args, inputs.files), OverwriteGuard(inputs.files))
    summary = run_batch(processor, jobs, inputs, output_path=args.output, config=common.build_run_config(args))
    return common.report_summary(summary)
