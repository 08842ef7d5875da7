"""Table 4: CPU time on an 800x600 image, in one run on one thread, of DCF and its two baselines on the same network."""

import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from torch import Tensor

from denseface import Detector
from denseface.detectors.dcf import MAX_OVERHANG
from denseface.detectors.dcf_features import PATCH_SIZE, WINDOW_SIZE
from denseface.models.sessions import SessionFactory
from denseface.training import load_trained
from denseface.training.export.dcf import FLOAT_OPERATORS
from denseface.training.export.onnx_export import ExportConfig, export_network
from denseface.training.networks.dcf_inference import PatchNetwork
from denseface.training.recipes.dcf import SCANNER
from experiments.common import build_parser, measure_cpu_seconds, print_table, read_timing_image
from experiments.dcf.ablations import IMAGE_BASED, SINGLE_PASS

TIMED_BATCH_COUNT = 40
BATCH_SIZE = 64
SCALES_PER_OCTAVE = 5
VARIANTS = {
    "DCF": {},
    "DCF without screening": {"screening": False},
    "DCF, single pass as printed": SINGLE_PASS,
    "Image-based": IMAGE_BASED,
}


class PatchClassifier(PatchNetwork):
    """The scanner without its regressor."""

    def forward(self, patches: Tensor) -> Tensor:  # type: ignore[override]
        return super().forward(patches)[0]


def count_pyramid_windows(width: int, height: int, min_size: float) -> int:
    """Return the number of windows in the pyramid that the image-based method scans."""
    sizes = min_size * 2 ** (np.arange(12 * SCALES_PER_OCTAVE) / SCALES_PER_OCTAVE)
    sizes = sizes[sizes * (1 - MAX_OVERHANG) <= min(width, height)]
    return int(sum(np.prod(np.array([width, height]) * WINDOW_SIZE / size - WINDOW_SIZE / 2) for size in sizes))


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    image = read_timing_image(args.data)
    patches = np.lib.stride_tricks.sliding_window_view(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (PATCH_SIZE,) * 2)
    positions = np.random.default_rng(0).integers(0, patches.shape[:2], (TIMED_BATCH_COUNT, BATCH_SIZE, 2))
    batches = [patches[batch[:, 0], batch[:, 1], :, :, None] for batch in positions]
    with tempfile.TemporaryDirectory() as directory:
        config = ExportConfig("patches", ("logits",), {0: "patches"}, FLOAT_OPERATORS)
        export_network(
            PatchClassifier(load_trained(args.model)[SCANNER]), Path(directory), "patch", batches[:4], config
        )
        patch_classifier = SessionFactory(Path(directory)).open("patch")
    detectors = {name: Detector(args.model, threads=1, settings=settings) for name, settings in VARIANTS.items()}
    calls: dict[str, Callable[[], object]] = {name: partial(detector, image) for name, detector in detectors.items()}
    calls["Patch-based"] = lambda: list(map(patch_classifier, batches))
    seconds = measure_cpu_seconds(calls)
    window_count = count_pyramid_windows(*image.shape[1::-1], detectors["DCF"].card.settings["smallest_face"])
    seconds["Patch-based"] *= window_count / (TIMED_BATCH_COUNT * BATCH_SIZE)
    print(f"The patch-based method is timed on {TIMED_BATCH_COUNT * BATCH_SIZE} of its {window_count} windows.\n")
    print_table(
        ["Method", "s", "Times DCF's"], [[name, value, value / seconds["DCF"]] for name, value in seconds.items()]
    )


if __name__ == "__main__":
    main()
