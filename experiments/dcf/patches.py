"""Sections 3.4 to 4.2, on windows of the dev split: accuracy, sparsity, resized features and correlated errors."""

from typing import NamedTuple

import numpy as np
import torch

from denseface.detectors.dcf import VERIFIER_PREFIX
from denseface.ops import box_ops
from denseface.training import load_trained
from denseface.training.data.dcf_patches import extract_gray_patches
from denseface.training.data.samplers import FaceSampler
from denseface.training.data.windows import WindowSampler, WindowSamplingConfig
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.recipes.dcf import SCANNER
from denseface.utils.arrays import Array
from experiments.bootstrap import Estimate, bootstrap_mean, bootstrap_statistic
from experiments.common import build_parser, print_table
from experiments.training_runs import load_dev_faces

WINDOW_COUNT = 5_000
SAMPLING = WindowSamplingConfig(min_size=32, jitter_std=0.05)
FEATURE_SCALES = (1.0, 1.5, 2.0, 3.0)
BATCH_SIZE = 50


class DevWindows:
    """A fixed sample of windows, half of them faces."""

    def __init__(self, face_sampler: FaceSampler, count: int) -> None:
        self._face_sampler = face_sampler
        sampler = WindowSampler(face_sampler, SAMPLING)
        self._windows = sampler.sample_windows(np.random.default_rng(0), count // 2, count // 2)
        self.image_indices = self._windows.image_indices
        self.image_count = len(face_sampler.samples)
        self.is_face = np.arange(len(self.image_indices)) < len(self._windows.gt_boxes)
        self.overlaps_face = np.array(
            [
                box_ops.compute_pairwise_iou(box[None], face_sampler.samples[index].boxes).any()
                for index, box in zip(self.image_indices, self._windows.boxes, strict=True)
            ]
        )

    def extract_patches(self, scale: float) -> Array:
        """Return (N, size, size, 1) patches whose windows are 32 * `scale` px. Every scale gets one augmentation."""
        return extract_gray_patches(np.random.default_rng(0), self._face_sampler, self._windows, scale)[0]

    def estimate_percentage(self, values: Array, mask: Array | slice = slice(None)) -> Estimate:
        """Return the mean, in percent, of the (N,) `values` that `mask` selects."""
        return bootstrap_mean(100.0 * values[mask], self.image_indices[mask], self.image_count)


class Predictions(NamedTuple):
    """One model's outputs for N patches."""

    features: Array  # (N, 1024)
    is_face: Array  # (N,)


@torch.no_grad()
def predict_patches(network: DcfNetwork, patches: Array) -> Predictions:
    """Run the float `network` on uint8 `patches`."""
    features = torch.cat([network.extract_features(batch) for batch in torch.from_numpy(patches).split(BATCH_SIZE)])
    return Predictions(features.flatten(1).numpy(), network.classifier(features).flatten().numpy() > 0)


def _print_joint_errors(windows: DevWindows, first_errors: Array, second_errors: Array) -> None:
    columns = (first_errors, second_errors, first_errors & second_errors)

    def compute_independent_rate(weights: Array) -> float:
        first, second = (np.average(errors, weights=weights[windows.image_indices]) for errors in columns[:2])
        return float(100 * first * second)

    estimates = [*map(windows.estimate_percentage, columns)]
    estimates.append(bootstrap_statistic(compute_independent_rate, windows.image_count))
    print_table(["First model's errors, %", "Second model's", "Both", "Both, if independent"], [estimates])


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    torch.set_num_threads(1)
    networks = load_trained(args.model)
    windows = DevWindows(load_dev_faces(args), WINDOW_COUNT // args.every)
    predictions = {
        scale: predict_patches(networks[SCANNER], windows.extract_patches(scale)) for scale in FEATURE_SCALES
    }
    is_correct = {scale: result.is_face == windows.is_face for scale, result in predictions.items()}
    accuracies = {scale: windows.estimate_percentage(values) for scale, values in is_correct.items()}
    rows = [[f"{32 * scale:g} px", accuracy, accuracy - accuracies[1]] for scale, accuracy in accuracies.items()]
    print_table([f"{len(windows.is_face)} windows, features resized from", "Accuracy, %", "Change"], rows)
    # The paper's negatives come from images without faces.
    paper_mask = windows.is_face | ~windows.overlaps_face
    print(f"Accuracy without negatives that overlap a face: {windows.estimate_percentage(is_correct[1], paper_mask)}%")
    print(f"Features that are zero: {windows.estimate_percentage((predictions[1].features == 0).mean(axis=1))}%\n")
    verifier_predictions = predict_patches(networks[f"{VERIFIER_PREFIX}1"], windows.extract_patches(1))
    _print_joint_errors(windows, ~is_correct[1], verifier_predictions.is_face != windows.is_face)


if __name__ == "__main__":
    main()
