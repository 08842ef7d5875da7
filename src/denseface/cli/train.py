"""`denseface train`."""

import argparse
import logging
from dataclasses import fields
from pathlib import Path
from typing import Any

from denseface.cli.common import add_classes_argument, add_settings_argument
from denseface.models.metadata import METADATA_FILE

EXAMPLES = """\
denseface train default set/labels.json --start-from default -o runs/mine
denseface train default set/labels.json --start-from default -o runs/mine --resume
denseface train large set/data.yaml --minutes 600 -o runs/large
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the arguments. Their destinations are the fields of `TrainConfig`."""
    parser.add_argument("recipe", metavar="RECIPE", help="what to train, such as default; docs/training.md lists all")
    parser.add_argument(
        "data", nargs="+", metavar="DATA", help="COCO, YOLO, VOC or WIDER FACE labels, or a TOML data manifest"
    )
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="RUN", help="the run's directory")
    parser.add_argument("--resume", action="store_true", help="continue from the run's checkpoints")
    parser.add_argument("--start-from", metavar="MODEL", help="fine-tune this model")
    parser.add_argument("--minutes", type=float, help="a time budget, for the steps of all stages together")
    parser.add_argument("--steps", type=int, help="a step budget, for all stages together")
    parser.add_argument("--backgrounds", action="append", default=[], metavar="DIR", help="images without faces")
    parser.add_argument(
        "--unlabelled",
        action="append",
        default=[],
        metavar="DIR",
        help="images to label, for distillation or self-training",
    )
    parser.add_argument("--exclude", metavar="FILE", help="a list of images to leave out, one per line")
    add_classes_argument(parser)
    parser.add_argument(
        "--holdout", type=float, default=0.1, metavar="FRACTION", help="the part of each data set kept for validation"
    )
    parser.add_argument("--dev", metavar="DATA", help="validate on this data set instead of the held-out images")
    parser.add_argument(
        "--rate", type=float, help="multiplies the learning rates (default: 1, or 0.1 when fine-tuning)"
    )
    parser.add_argument("--seed", type=int, default=0, help="of the initial weights and the batches")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu", help="where the networks train")
    parser.add_argument("--workers", type=int, default=0, metavar="N", help="processes that generate batches")
    parser.add_argument("--cache", metavar="DIR", help="keep the decoded images here, for other runs")
    add_settings_argument(parser, "the recipe")


def run(args: argparse.Namespace) -> int:
    """Train, and print the validation scores and the model's directory."""
    from denseface.training import TrainConfig, train

    logger = logging.getLogger("denseface")
    logger.setLevel(logging.INFO)
    logger.handlers = [logging.StreamHandler()]
    logger.propagate = False
    values: dict[str, Any] = vars(args) | {"settings": dict(args.set)}
    config = TrainConfig(**{field.name: values[field.name] for field in fields(TrainConfig)})
    training_round = train(config, args.output, args.resume).provenance[-1]
    for name, score in training_round["scores"].items():
        result = f"{score:.2f}"
        if "scores_before" in training_round:
            result = f"{training_round['scores_before'][name]:.2f} before, {result} after"
        print(f"{name} on {training_round['scored_on']}: {result}")
    for metadata_path in sorted(args.output.glob(f"*/{METADATA_FILE}")):
        print(f"model: {metadata_path.parent}")
    return 0
