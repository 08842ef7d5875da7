"""DCF's inference settings."""

from dataclasses import dataclass

from denseface.models.config import InferenceConfig, bounded_field, choice_field


@dataclass(frozen=True, kw_only=True)
class DcfConfig(InferenceConfig):
    """DCF's settings. Field names are the stored keys and the `--set` keys.

    Attributes:
        smallest_face: The smallest window, in pixels, unless `min_size` is given.
        scales: The number of scales to which each feature map is resized.
        octaves: The range of those scales. Features are computed once per this many octaves.
        single_pass: Compute features only once, as the paper does.
        fragments: Score all 16 fragments of each resized feature map, or only the first.
        screening: Score the other 15 fragments only around windows of the first that score near the threshold.
        scale_estimate: A region's scale: the score-weighted "mean" of its windows', or the best window's ("max").
        regress: Apply the box regressors.
        models: The size of the ensemble: the scanner, and `models - 1` verifiers.
        lowest_score: The score threshold of the response map.
        first_weight: The scanner score's exponent in the geometric mean with the verifiers' scores.
    """

    overlap: float = bounded_field(0.3, 0, 1)
    smallest_face: float = bounded_field(28.0, 0, exclude_minimum=True)
    scales: int = bounded_field(5, 1, 100)
    octaves: float = bounded_field(1.0, 0.01, 4)
    single_pass: bool = False
    fragments: bool = True
    screening: bool = True
    scale_estimate: str = choice_field("mean", "max")
    regress: bool = True
    models: int = bounded_field(2, 1)
    lowest_score: float = bounded_field(0.82, 0, 1)
    first_weight: float = bounded_field(0.4, 0, 1)
