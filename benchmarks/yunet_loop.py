"""The loop that a user would write: OpenCV's imread, a resize, and YuNet-n on ONNX Runtime, on all cores.

Arguments: the baselines' directory, a scale factor, and image paths.
"""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2

from benchmarks.baselines import BaselineDetector


def main() -> None:
    baseline_directory, scale_text, *paths = sys.argv[1:]
    scale = float(scale_text)
    core_count = os.process_cpu_count() or 1
    worker_count = min(core_count, len(paths))
    cv2.setNumThreads(core_count // worker_count)
    yunet = BaselineDetector("YuNet-n", Path(baseline_directory), threads=core_count // worker_count, bgr=True)

    def count_faces(path: str) -> int:
        image = cv2.imread(path)
        if scale != 1:
            image = cv2.resize(image, None, fx=scale, fy=scale)
        return len(yunet(image))

    with ThreadPoolExecutor(worker_count) as executor:
        print(*executor.map(count_faces, paths))


if __name__ == "__main__":
    main()
