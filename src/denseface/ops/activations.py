"""Conversion between scores and logits."""

import math

import numpy as np

from denseface.utils.arrays import Array

_MIN_SCORE = 1e-9


def sigmoid(logits: Array) -> Array:
    """Return float64 scores in [0, 1]. The tanh form cannot overflow."""
    return 0.5 + 0.5 * np.tanh(np.asarray(logits, np.float64) / 2)


def scalar_sigmoid(logit: float) -> float:
    """`sigmoid` for one Python float."""
    return 0.5 + 0.5 * math.tanh(logit / 2)


def logit(score: float) -> float:
    """Invert `scalar_sigmoid`. The result is finite even for scores of 0 and 1."""
    score = min(max(score, _MIN_SCORE), 1 - _MIN_SCORE)
    return math.log(score / (1 - score))
