"""Arguments, input images and table output of the benchmarks."""

import argparse
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import cv2
import numpy as np

from denseface.evaluation import DEV_SPLIT_STEP
from denseface.models.registry import get_most_accurate_model
from denseface.utils.arrays import RgbImage

COMMAND = (str(Path(sys.executable).with_name("denseface")),)


def build_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments `data`, `peers` and `models`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory with wider, fddb and afw")
    parser.add_argument("--peers", type=Path, required=True, help="the directory with the baselines' ONNX files")
    parser.add_argument(
        "--model",
        dest="models",
        nargs="+",
        default=list(dict.fromkeys(["default", get_most_accurate_model()])),
        help="names or model directories (default: the bundled cascades)",
    )
    return parser


def list_untuned_images(data_directory: Path, image_count: int) -> list[Path]:
    """Return WIDER FACE validation images from outside the dev split, spread over all events."""
    paths = sorted((data_directory / "wider/WIDER_val/images").rglob("*.jpg"))[DEV_SPLIT_STEP // 2 :: DEV_SPLIT_STEP]
    return [paths[index] for index in np.linspace(0, len(paths) - 1, image_count).astype(int)]


def resize_image(image: RgbImage, longest_side: int) -> RgbImage:
    """Return the image scaled so that its longer side has `longest_side` pixels."""
    scale = longest_side / max(image.shape)
    interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
    return np.asarray(cv2.resize(image, None, fx=scale, fy=scale, interpolation=interpolation))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Floats get one decimal."""
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in row), "|")
    print(flush=True)
