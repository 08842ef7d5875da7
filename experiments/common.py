"""What the experiments share: arguments, the dev split with cached detections, tables and figures."""

import argparse
import hashlib
import json
import statistics
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from matplotlib.figure import Figure

from denseface import Detector, Faces
from denseface.datasets.readers.benchmarks import read_wider_validation
from denseface.evaluation import DEV_SPLIT_STEP, SCORE_THRESHOLD, DetectFn
from denseface.evaluation.matching import Matches, match_detections
from denseface.evaluation.metrics import Curve
from denseface.media.images import read_rgb
from denseface.models.registry import find_model_directory
from denseface.utils.arrays import RgbImage
from denseface.utils.atomic import atomic_output_path
from experiments.bootstrap import Estimate, bootstrap_curve_metric

DIFFICULTIES = ("easy", "medium")  # most hard faces are smaller than either paper's smallest window


def build_parser(description: str | None, model: str) -> argparse.ArgumentParser:
    """Return a parser with the arguments that every experiment takes, and limit OpenCV to one thread."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory with wider, fddb and afw")
    parser.add_argument("--model", default=model)
    parser.add_argument("--every", type=int, default=1, help="use every Nth image only, for a smoke test")
    parser.add_argument("--figures", type=Path, default=Path("docs/figures"), help="the output directory for figures")
    parser.add_argument("--runs", type=Path, default=Path("runs"), help="the directory for training runs and caches")
    cv2.setNumThreads(1)
    return parser


def compute_model_digest(model: str | Path) -> str:
    """Return a digest of a model's metadata and graphs, which identifies its cached detections."""
    directory = find_model_directory(model)
    paths = sorted([*directory.glob("*.json"), *directory.glob("*.int8.onnx")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


class DevSplit:
    """WIDER FACE's dev split. Detections are cached per image, so an interrupted experiment resumes."""

    def __init__(self, args: argparse.Namespace) -> None:
        self.ground_truths = read_wider_validation(args.data / "wider")[:: DEV_SPLIT_STEP * args.every]
        self.paths = [args.data / "wider/WIDER_val/images" / truth.name for truth in self.ground_truths]
        self._cache_directory = args.runs / "detections"

    def __len__(self) -> int:
        return len(self.paths)

    def read_images(self) -> Iterator[RgbImage]:
        """Decode each image in turn."""
        return map(read_rgb, self.paths)

    def detect_cached(self, detect: DetectFn, cache_key: object) -> list[Faces]:
        """Return `detect`'s faces for each image. `cache_key` is a JSON value that identifies `detect`."""
        directory = self._cache_directory / hashlib.sha256(json.dumps(cache_key).encode()).hexdigest()[:16]
        directory.mkdir(parents=True, exist_ok=True)
        detections = []
        for path in self.paths:
            cache_path = directory / f"{path.stem}.npy"
            if not cache_path.exists():
                faces = detect(read_rgb(path))
                with atomic_output_path(cache_path) as partial_path, partial_path.open("wb") as file:
                    np.save(file, np.column_stack([faces.boxes, faces.scores]))
            boxes_and_scores = np.load(cache_path)
            detections.append(Faces(boxes_and_scores[:, :4], boxes_and_scores[:, 4]))
        return detections

    def detect_faces(self, model: str | Path, settings: Mapping[str, Any]) -> list[Faces]:
        """Return the faces that `model` finds in each image, with `settings` overriding its own."""
        detector = Detector(model, threshold=SCORE_THRESHOLD, threads=1, settings=settings)
        return self.detect_cached(detector, [compute_model_digest(model), detector.config.to_settings()])

    def match_detections(self, detections: Sequence[Faces]) -> list[Matches]:
        """Match each image's detections to its faces."""
        pairs = zip(detections, self.ground_truths, strict=True)
        return [match_detections(faces.boxes, faces.scores, truth.regions) for faces, truth in pairs]

    def estimate_average_precision(self, detections: Sequence[Faces], difficulty: str) -> Estimate:
        """Return the AP, in percent, on the faces of one `difficulty`."""
        valid_masks = [truth.valid_masks[difficulty] for truth in self.ground_truths]
        return bootstrap_curve_metric(Curve.compute_average_precision, self.match_detections(detections), valid_masks)

    def print_comparison(self, variants: Mapping[str, Sequence[Faces]]) -> None:
        """Print the AP of each variant's detections, and its paired difference from the first variant's."""
        estimates = {
            name: [self.estimate_average_precision(detections, difficulty) for difficulty in DIFFICULTIES]
            for name, detections in variants.items()
        }
        control = next(iter(estimates.values()))
        rows = [[name, *row, *map(Estimate.__sub__, row, control, strict=True)] for name, row in estimates.items()]
        print_table([f"AP on {len(self)} images", *DIFFICULTIES, *(f"{name}, change" for name in DIFFICULTIES)], rows)

    def compare_settings(self, model: str | Path, variants: Mapping[str, Mapping[str, Any]]) -> None:
        """Run `model` with each variant's settings, and print the comparison."""
        self.print_comparison({name: self.detect_faces(model, settings) for name, settings in variants.items()})


def read_timing_image(data_directory: Path) -> RgbImage:
    """Return one image of the dev split at the DCF paper's size, 800x600."""
    ground_truth = read_wider_validation(data_directory / "wider")[50 * DEV_SPLIT_STEP]
    return np.asarray(cv2.resize(read_rgb(data_directory / "wider/WIDER_val/images" / ground_truth.name), (800, 600)))


def measure_cpu_seconds(calls: Mapping[str, Callable[[], object]], round_count: int = 5) -> dict[str, float]:
    """Return each call's median CPU time. The calls alternate, after one round of warm-up."""
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(round_count + 1):
        for name, call in calls.items():
            start_time = time.process_time()
            call()
            seconds[name].append(time.process_time() - start_time)
    return {name: statistics.median(values[1:]) for name, values in seconds.items()}


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table. Floats get three significant digits."""
    for row in [header, ["---"] * len(header), *rows]:
        print("|", " | ".join(f"{value:.3g}" if isinstance(value, float) else str(value) for value in row), "|")
    print(flush=True)


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` to `path`, and create its directory if needed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")
