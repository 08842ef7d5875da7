"""`denseface evaluate`."""

import argparse
from pathlib import Path

from denseface.cli.common import add_classes_argument, add_detector_arguments
from denseface.detector import Detector
from denseface.errors import UsageError
from denseface.evaluation.evaluator import PROTOCOLS, SPLITS, SUBSETS, evaluate
from denseface.evaluation.inference import SCORE_THRESHOLD, Model
from denseface.evaluation.plots import plot_curves, validate_plot_path

EXAMPLES = """\
denseface evaluate coco set/labels.json --plot curve.png
denseface evaluate yolo set/data.yaml --split test --model runs/mine
denseface evaluate coco set/labels.json --detections faces.csv
denseface evaluate wider data/wider --subset dev
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("protocol", choices=PROTOCOLS, help="a benchmark, or the format of your own labels")
    parser.add_argument("root", metavar="ROOT", help="the data set's directory, a COCO file or a data.yaml")
    parser.add_argument("--detections", metavar="FILE", help="score these stored detections instead of a model")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="plot the curves, as PNG, SVG or PDF")
    parser.add_argument("--turn", type=float, default=0, metavar="DEGREES", help="rotate each image counter-clockwise")
    parser.add_argument("--longest-side", type=int, metavar="PX", help="downscale larger images to this size")
    parser.add_argument(
        "--subset",
        choices=SUBSETS,
        default="all",
        help="dev: every eighth image; present: those on disk",
    )
    parser.add_argument("--split", choices=SPLITS, default="val", help="the split of a data.yaml")
    add_classes_argument(parser)
    add_detector_arguments(parser, str(SCORE_THRESHOLD))


def run(args: argparse.Namespace) -> int:
    if args.plot:
        validate_plot_path(args.plot)
    model: Model = args.model
    if args.detections is None:
        threshold = SCORE_THRESHOLD if args.threshold is None else args.threshold
        model = Detector(
            args.model,
            threshold=threshold,
            min_size=args.min_size,
            threads=1,
            device=args.device,
            settings=dict(args.set),
        )
    elif args.model != "default":
        raise UsageError("give either --model or --detections")
    report = evaluate(
        args.protocol,
        args.root,
        model,
        args.detections,
        turn=args.turn,
        longest_side=args.longest_side,
        subset=args.subset,
        split=args.split,
        classes=args.classes,
        workers=args.workers,
    )
    print(report)
    if args.plot:
        plot_curves(args.plot, report.curves, report.is_roc, args.protocol.upper())
    return 0
