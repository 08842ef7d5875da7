"""Scale invariance: the scanner's recall by face size, from resized features and from an image pyramid."""

import itertools
from functools import partial

import numpy as np

from denseface.evaluation.metrics import Curve
from denseface.ops import box_ops
from experiments.bootstrap import bootstrap_curve_metric
from experiments.common import DevSplit, build_parser, print_table
from experiments.dcf.ablations import IMAGE_BASED, SINGLE_PASS

SIZE_BIN_EDGES = (28, 40, 56, 80, 112, 224, 450)
FALSE_POSITIVES_PER_IMAGE = 5
VARIANTS = {
    "Image pyramid": IMAGE_BASED,
    "Features once per octave": {},
    "Once per two octaves": {"octaves": 2.0, "scales": 10},
    "Single pass, as printed": SINGLE_PASS,
}


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    dev = DevSplit(args)
    face_sizes = [box_ops.compute_sqrt_areas(truth.regions) for truth in dev.ground_truths]
    bins = list(itertools.pairwise(SIZE_BIN_EDGES))
    bin_masks = [[(sizes >= low) & (sizes < high) for sizes in face_sizes] for low, high in bins]
    compute_recall = partial(Curve.compute_recall_at, max_false_positives=FALSE_POSITIVES_PER_IMAGE * len(dev))
    rows: list[list[object]] = []
    for name, settings in VARIANTS.items():
        matches = dev.match_detections(dev.detect_faces(args.model, {**settings, "models": 1}))
        rows.append([name, *(bootstrap_curve_metric(compute_recall, matches, masks) for masks in bin_masks)])
    rows.append(["Faces", *np.histogram(np.concatenate(face_sizes), SIZE_BIN_EDGES)[0]])
    title = f"Recall at {FALSE_POSITIVES_PER_IMAGE} false positives per image"
    print_table([title, *(f"{low}-{high} px" for low, high in bins)], rows)


if __name__ == "__main__":
    main()
