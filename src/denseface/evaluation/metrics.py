"""Precision-recall and ROC curves, and the metrics that summarize them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from denseface.utils.arrays import Array


class Curve(NamedTuple):
    """Cumulative counts as the score threshold falls.

    Attributes:
        thresholds: (K,) descending scores.
        true_positives: (K,) at each threshold.
        false_positives: (K,) at each threshold.
        gt_count: The number of faces that count.
    """

    thresholds: Array
    true_positives: Array
    false_positives: Array
    gt_count: int

    @property
    def recall(self) -> Array:
        return self.true_positives / max(self.gt_count, 1)

    @property
    def precision(self) -> Array:
        return self.true_positives / np.maximum(self.true_positives + self.false_positives, 1)

    @property
    def interpolated_precision(self) -> Array:
        """At each point, the highest precision at that recall or any higher one."""
        return np.maximum.accumulate(self.precision[::-1])[::-1]

    def compute_average_precision(self) -> float:
        """Return the area under the interpolated precision-recall curve, in percent."""
        return 100 * float(np.diff(self.recall, prepend=0) @ self.interpolated_precision)

    def compute_recall_at(self, max_false_positives: float) -> float:
        """Return the highest recall, in percent, with at most `max_false_positives`."""
        return 100 * float(self.recall[self.false_positives <= max_false_positives].max(initial=0))


def accumulate_curve(
    scores: Array, true_positives: Array, false_positives: Array, gt_count: int, split_ties: bool = False
) -> Curve:
    """Sort detections by score and accumulate their counts.

    Args:
        scores: (N,) in any order.
        true_positives: (N,) what each detection adds to the true positives.
        false_positives: (N,) what each detection adds to the false positives.
        gt_count: The number of faces that count.
        split_ties: Whether detections of equal score give one point each, in the given order, instead of one together.
    """
    order = (-scores).argsort(kind="stable")
    sorted_scores = scores[order]
    point_mask = np.diff(sorted_scores, append=-np.inf).astype(bool) | split_ties
    return Curve(
        sorted_scores[point_mask],
        true_positives[order].cumsum()[point_mask],
        false_positives[order].cumsum()[point_mask],
        gt_count,
    )


@dataclass(frozen=True)
class Report:
    """The result of an evaluation.

    Attributes:
        scores: Each metric, in percent.
        curves: The curve behind each metric.
        is_roc: Whether the curves are plotted as recall against false positives, instead of precision against recall.
    """

    scores: dict[str, float]
    curves: dict[str, Curve]
    is_roc: bool = False

    @classmethod
    def from_precision_curves(cls, curves: dict[str, Curve]) -> Report:
        """Report the average precision of each curve."""
        return cls({name: curve.compute_average_precision() for name, curve in curves.items()}, curves)

    def __str__(self) -> str:
        return "\n".join(f"{name}: {value:.2f}" for name, value in self.scores.items())
