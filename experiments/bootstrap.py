"""Bootstrap confidence intervals over images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from denseface.evaluation.matching import Matches
from denseface.evaluation.metrics import Curve, accumulate_curve
from denseface.utils.arrays import Array

RESAMPLE_COUNT = 1000
INTERVAL_PERCENTILES = (2.5, 97.5)


@dataclass(frozen=True)
class Estimate:
    """A statistic, and its (RESAMPLE_COUNT,) values on resampled sets of images.

    All estimates on one set of images share their resamples, so the difference of two is paired.
    """

    value: float
    resampled_values: Array

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% percentile interval."""
        low, high = np.nanpercentile(self.resampled_values, INTERVAL_PERCENTILES)
        return float(low), float(high)

    def __sub__(self, other: Estimate) -> Estimate:
        return Estimate(self.value - other.value, self.resampled_values - other.resampled_values)

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.value:.1f} [{low:.1f}, {high:.1f}]"


def bootstrap_statistic(compute_statistic: Callable[[Array], float], image_count: int) -> Estimate:
    """Estimate a function of (image_count,) weights, each the number of times that its image is in the sample."""
    rng = np.random.default_rng(0)
    weights = rng.multinomial(image_count, np.full(image_count, 1 / image_count), RESAMPLE_COUNT)
    return Estimate(compute_statistic(np.ones(image_count, int)), np.array([*map(compute_statistic, weights)]))


def bootstrap_mean(values: Array, image_indices: Array, image_count: int) -> Estimate:
    """Estimate the mean of (N,) `values`, which belong to the images at the (N,) `image_indices`."""
    sums = np.bincount(image_indices, values, image_count)
    counts = np.bincount(image_indices, minlength=image_count)

    def compute_mean(weights: Array) -> float:
        total_count = weights @ counts
        return float(weights @ sums / total_count) if total_count else np.nan

    return bootstrap_statistic(compute_mean, image_count)


def bootstrap_curve_metric(
    compute_metric: Callable[[Curve], float], matches: Sequence[Matches], valid_masks: Sequence[Array]
) -> Estimate:
    """Estimate a metric of the curve that `build_curve(matches, valid_masks)` gives."""
    keep_masks = [
        np.append(valid_mask, True)[image_matches.gt_indices]
        for image_matches, valid_mask in zip(matches, valid_masks, strict=True)
    ]
    keep_mask = np.concatenate(keep_masks)
    scores = np.concatenate([image_matches.scores for image_matches in matches])
    indices = np.flatnonzero(keep_mask)[np.argsort(-scores[keep_mask], kind="stable")]
    scores = scores[indices]
    is_true_positive = np.concatenate([image_matches.is_true_positive for image_matches in matches])[indices]
    image_indices = np.repeat(np.arange(len(matches)), [len(mask) for mask in keep_masks])[indices]
    gt_counts = np.array([valid_mask.sum() for valid_mask in valid_masks])

    def compute_statistic(weights: Array) -> float:
        counts = weights[image_indices]
        gt_count = int(weights @ gt_counts)
        return compute_metric(accumulate_curve(scores, counts * is_true_positive, counts * ~is_true_positive, gt_count))

    return bootstrap_statistic(compute_statistic, len(matches))
