"""Bootstrap confidence intervals over images."""

from collections.abc import Callable

import numpy as np
from scipy import stats

from denseface.utils.arrays import Array

RESAMPLE_COUNT = 1000


def format_estimate(statistic: Callable[[Array], float], counts: Array, decimals: int = 1) -> str:
    """Return a statistic with its 95% percentile interval, as text.

    Args:
        statistic: A function of the sum of `counts` over the images.
        counts: (image count, ...) the additive quantities of each image.
        decimals: The number of decimals printed.
    """
    result = stats.bootstrap(
        (np.arange(len(counts)),),
        lambda image_indices: statistic(counts[image_indices].sum(axis=0)),
        vectorized=False,
        n_resamples=RESAMPLE_COUNT,
        method="percentile",
        rng=0,
    )
    low, high = result.confidence_interval
    return f"{statistic(counts.sum(axis=0)):.{decimals}f} ({low:.{decimals}f} to {high:.{decimals}f})"


def compute_percentage(totals: Array) -> float:
    """Return 100 times the first of two totals over the second."""
    return 100 * float(totals[0] / totals[1])
