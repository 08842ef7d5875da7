"""The time of DCF and DDFD relative to YuNet-n's, in one interleaved run on one thread."""

import cv2

from benchmarks.baselines import BaselineDetector
from benchmarks.common import build_parser, list_untuned_images, print_table, resize_image
from benchmarks.timing import time_interleaved
from denseface import Detector
from denseface.media.images import read_rgb

BASELINE = "YuNet-n"
MODELS = ("dcf", "ddfd")
LONGEST_SIDES = (640, 1024)


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--images", type=int, default=12, help="the number of images")
    args = parser.parse_args()
    cv2.setNumThreads(1)
    images = [read_rgb(path) for path in list_untuned_images(args.data, args.images)]
    detectors = {BASELINE: BaselineDetector(BASELINE, args.peers)} | {
        name: Detector(name, threads=1) for name in MODELS
    }
    rows = []
    for longest_side in LONGEST_SIDES:
        times = time_interleaved(detectors, [resize_image(image, longest_side) for image in images])
        means = {name: float(values.mean()) for name, values in times.items()}
        rows.append([longest_side, *means.values(), *(means[name] / means[BASELINE] for name in MODELS)])
    print_table(
        ["Longest side, px", *(f"{name}, ms" for name in detectors), *(f"{name}, ratio" for name in MODELS)], rows
    )


if __name__ == "__main__":
    main()
