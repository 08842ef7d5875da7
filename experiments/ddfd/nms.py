"""Figures 6 and 7: both forms of NMS across IoU thresholds, with and without box regression."""

from functools import partial

from denseface import nms_avg, nms_max
from experiments.common import DevSplit, build_parser, print_table
from experiments.ddfd.settings import PRINTED_PYRAMID

NMS_METHODS = {
    "NMS-max": nms_max,
    "NMS-avg": partial(nms_avg, within=0.9),
    "NMS-avg within 98%": partial(nms_avg, within=0.98),
}
IOU_THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5)
PRINTED_IOU_THRESHOLDS = {"NMS-max": 0.3, "NMS-avg": 0.2}
NO_NMS = {"merge": "max", "overlap": 1.0, "inside": 1.0}


def main() -> None:
    args = build_parser(__doc__, "ddfd").parse_args()
    dev = DevSplit(args)
    rows = []
    printed_variants = {}
    for suffix, regress in (("", False), (", with regression", True)):
        windows = dev.detect_faces(args.model, {**PRINTED_PYRAMID, **NO_NMS, "regress": regress})
        for name, apply_nms in NMS_METHODS.items():
            detections = {iou: [apply_nms(faces, iou) for faces in windows] for iou in IOU_THRESHOLDS}
            rows.append(
                [name + suffix, *(dev.estimate_average_precision(detections[iou], "easy") for iou in detections)]
            )
            if name in PRINTED_IOU_THRESHOLDS:
                printed_variants[name + suffix] = detections[PRINTED_IOU_THRESHOLDS[name]]
    print_table([f"Easy AP on {len(dev)} images, by IoU threshold", *map(str, IOU_THRESHOLDS)], rows)
    dev.print_comparison(printed_variants)
    dev.print_comparison({name: faces for name, faces in printed_variants.items() if name.startswith("NMS-avg")})


if __name__ == "__main__":
    main()
