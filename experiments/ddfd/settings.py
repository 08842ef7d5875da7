"""The paper's inference settings, where they differ from the bundled model's."""

PRINTED_PYRAMID = {"scales_per_octave": 3}
PRINTED_POSTPROCESSING = {"regress": False, "within": 0.9}
