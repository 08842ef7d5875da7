"""Accuracy and time of each detector, and the plot of one against the other."""

import argparse
import hashlib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from matplotlib.figure import Figure

from benchmarks.baselines import BASELINE_FILES, BaselineDetector
from benchmarks.common import build_parser, list_untuned_images, print_table, resize_image
from benchmarks.timing import time_interleaved
from denseface import Detector
from denseface.evaluation import SCORE_THRESHOLD, DetectFn, evaluate
from denseface.media.images import read_rgb
from denseface.utils.atomic import write_atomically

REFERENCE_BASELINE = "YuNet-n"
TIMED_SIDES = (640, 1024)
PLOTTED_METRICS = (("WIDER", "easy"), ("WIDER", "hard"), ("FDDB", "discrete"))

type Metrics = dict[str, dict[str, float]]  # evaluation name -> metric name -> percent


class Evaluation(NamedTuple):
    protocol: str
    metric_names: tuple[str, ...]
    rotation_degrees: float = 0
    longest_side: int | None = None


EVALUATIONS = {
    "WIDER": Evaluation("wider", ("easy", "medium", "hard")),
    "WIDER, 640 px": Evaluation("wider", ("easy", "medium", "hard"), longest_side=640),
    "AFW": Evaluation("afw", ("AP",), longest_side=640),
    "FDDB": Evaluation("fddb", ("discrete",)),
} | {f"FDDB, {degrees}°": Evaluation("fddb", ("discrete",), degrees) for degrees in (90, 180, 270)}


def compute_digest(paths: Iterable[Path]) -> str:
    """Return a digest of the files' contents."""
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:16]


def measure_metrics(args: argparse.Namespace, name: str) -> Metrics:
    """Return a detector's metrics. Those in `args.scores` are reused only if the weights and settings are the same."""
    detect: DetectFn
    if name in BASELINE_FILES:
        detect = BaselineDetector(name, args.peers, SCORE_THRESHOLD)
        cache_key = compute_digest([args.peers / BASELINE_FILES[name]])
    else:
        detect = Detector(name, threshold=SCORE_THRESHOLD, threads=1)
        cache_key = compute_digest(filter(Path.is_file, detect.model_directory.iterdir()))
    cache = json.loads(args.scores.read_text()) if args.scores.exists() else {}
    metrics: Metrics = cache.setdefault(cache_key, {})
    if args.score is not None and name not in args.score:
        return metrics
    for evaluation_name in args.evaluations:
        evaluation = EVALUATIONS[evaluation_name]
        is_skipped = evaluation.rotation_degrees and name in BASELINE_FILES and name != REFERENCE_BASELINE
        if is_skipped or evaluation_name in metrics:
            continue
        report = evaluate(
            evaluation.protocol,
            args.data / evaluation.protocol,
            detect,
            turn=evaluation.rotation_degrees,
            longest_side=evaluation.longest_side,
        )
        metrics[evaluation_name] = report.scores
        write_atomically(args.scores, json.dumps(cache, indent=1).encode())
    return metrics


def measure_latencies(args: argparse.Namespace) -> dict[int, dict[str, float]]:
    """Return the mean time of a whole call at the default threshold, in ms, by image size and detector."""
    detectors: dict[str, DetectFn] = {name: Detector(name, threads=args.threads) for name in args.models}
    detectors |= {name: BaselineDetector(name, args.peers, threads=args.threads) for name in BASELINE_FILES}
    if args.openvino:
        detectors[f"{REFERENCE_BASELINE}, OpenVINO"] = BaselineDetector(
            REFERENCE_BASELINE, args.peers, threads=args.threads, openvino=True
        )
    images = [read_rgb(path) for path in list_untuned_images(args.data, args.image_count)]
    latencies = {}
    for side in TIMED_SIDES:
        times = time_interleaved(detectors, [resize_image(image, side) for image in images])
        latencies[side] = {name: float(np.mean(image_times)) for name, image_times in times.items()}
    return latencies


def print_metrics(metrics: Mapping[str, Metrics]) -> None:
    def format_cell(name: str, evaluation_name: str) -> str:
        values = metrics[name].get(evaluation_name)
        if values is None:
            return ""
        return " / ".join(f"{values[metric]:.2f}" for metric in EVALUATIONS[evaluation_name].metric_names)

    rows = [[name, *(format_cell(name, evaluation_name) for evaluation_name in EVALUATIONS)] for name in metrics]
    print_table(["", *EVALUATIONS], rows)


def print_latencies(latencies: Mapping[int, Mapping[str, float]], models: list[str]) -> None:
    header = [""]
    rows = {name: [name] for name in latencies[TIMED_SIDES[0]]}
    for side, milliseconds in latencies.items():
        header += [f"ms at {side} px", *(f"Ratio to `{model}`" for model in models)]
        for name, row in rows.items():
            row.append(f"{milliseconds[name]:.2f}")
            row.extend(f"{milliseconds[name] / milliseconds[model]:.2f}" for model in models)
    print_table(header, rows.values())


def plot_tradeoff(metrics: Mapping[str, Metrics], milliseconds: Mapping[str, float], path: Path) -> None:
    figure = Figure((9, 3), layout="constrained")
    for axes, (evaluation_name, metric) in zip(figure.subplots(1, 3), PLOTTED_METRICS, strict=True):
        for name, values in metrics.items():
            marker = "o" if name in BASELINE_FILES else "*"
            axes.scatter(milliseconds[name], values[evaluation_name][metric], marker=marker, s=70, label=name)
        axes.set(title=f"{evaluation_name} {metric}", xlabel=f"ms per image at {TIMED_SIDES[0]} px", xlim=(0, None))
        axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--scores", type=Path, default=Path("runs/metrics.json"), help="the cache of measured metrics")
    parser.add_argument("--score", nargs="*", metavar="NAME", help="the detectors to evaluate (default: all)")
    parser.add_argument("--evaluations", nargs="+", choices=EVALUATIONS, default=list(EVALUATIONS))
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--images", dest="image_count", type=int, default=100, help="for timing; 0 skips it")
    parser.add_argument("--openvino", action="store_true", help="also time YuNet-n on OpenVINO")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    cv2.setNumThreads(args.threads)
    metrics = {name: measure_metrics(args, name) for name in (*args.models, *BASELINE_FILES)}
    print_metrics(metrics)
    if args.image_count:
        latencies = measure_latencies(args)
        print_latencies(latencies, args.models)
        if args.plot:
            plot_tradeoff(metrics, latencies[TIMED_SIDES[0]], args.plot)


if __name__ == "__main__":
    main()
