"""`denseface review`."""

import argparse
import os
import socket
import sys
import threading
import webbrowser
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from denseface.anonymization.mask_file import MaskFile
from denseface.batch.inputs import InputFile
from denseface.batch.outputs import OverwriteGuard
from denseface.cli import blur, common
from denseface.errors import UsageError, require_extra
from denseface.utils.atomic import is_special_file
from denseface.utils.text import escape_unprintable

if TYPE_CHECKING:
    from denseface.review.server import ReviewServer

EXAMPLES = """\
denseface review interview.mp4 -o anonymous
denseface review photos -o anonymous --masks masks.jsonl --style mosaic
denseface review footage -o anonymous --no-browser --port 8000
"""
MASK_FILE_SUFFIX = ".masks.jsonl"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input_arguments(parser, include_hidden=True)
    parser.add_argument(
        "-o",
        "--output",
        type=blur.parse_output,
        required=True,
        metavar="OUT",
        help="where Export writes: a directory, or a file for one input",
    )
    parser.add_argument(
        "--masks",
        type=common.parse_output_path,
        metavar="FILE",
        help=f"the mask file to edit, created if missing (default: OUT{MASK_FILE_SUFFIX})",
    )
    parser.add_argument("--port", type=int, default=0, metavar="N", help="on 127.0.0.1 (default: any free port)")
    parser.add_argument("--no-browser", action="store_true", help="only print the page's address")
    blur.add_mask_arguments(parser)
    blur.add_planner_arguments(parser)


def _select_mask_path(args: argparse.Namespace, files: Sequence[InputFile], output_paths: Sequence[Path]) -> Path:
    # The default is outside the output directory, so that it is not published with the outputs.
    output = os.path.abspath(args.output)
    mask_path = Path(os.path.abspath(args.masks or output + MASK_FILE_SUFFIX))
    OverwriteGuard(files).check(mask_path)
    if mask_path.is_dir() or is_special_file(mask_path) or mask_path in (Path(output), *output_paths):
        raise UsageError(f"--masks must name a regular file other than the outputs, got {mask_path}")
    return mask_path


def build_server(args: argparse.Namespace, listener: socket.socket) -> ReviewServer:
    """Load or detect the masks of all inputs, and return a server that is ready to run on `listener`."""
    from denseface.review.app import ReviewApi
    from denseface.review.detection import load_masks
    from denseface.review.export import ExportConfig
    from denseface.review.project import ReviewProject
    from denseface.review.server import ReviewServer

    render_config = blur.build_render_config(args)
    inputs = common.find_command_inputs(args, [args.output])
    if not any(not file.error and os.path.isfile(file.path) for file in inputs.files):
        causes = [f"{file.name}: {file.error or 'not a file'}" for file in inputs.files]
        raise UsageError("; ".join(["nothing to review", *causes]))
    output_paths = blur.plan_targets(inputs.files, args.output)
    mask_path = _select_mask_path(args, inputs.files, output_paths)
    planner = blur.build_planner(args, inputs.files)
    project = ReviewProject(inputs.files, MaskFile.resume(mask_path))
    print(f"Masks are saved in {escape_unprintable(str(mask_path))}", file=sys.stderr)
    load_masks(project, planner, args.workers, common.print_error)
    output = Path(os.path.abspath(args.output))
    export_config = ExportConfig(inputs, output, output_paths, render_config, args.workers)
    return ReviewServer(ReviewApi(project, planner, export_config), listener)


def run(args: argparse.Namespace) -> int:
    require_extra("review", "starlette", "uvicorn", "av")
    from denseface.review.server import open_listener

    # The port is bound first, so that a busy one is reported before a long detection.
    with open_listener(args.port) as listener:
        server = build_server(args, listener)
        with suppress(KeyboardInterrupt):
            print("Open this address, and press Ctrl+C here when you have finished:", file=sys.stderr)
            print(server.url, flush=True)
            if not args.no_browser:
                # Some browsers block until they exit.
                threading.Thread(target=webbrowser.open, args=(server.launch_url,), daemon=True).start()
            server.serve_forever()
    return 0
