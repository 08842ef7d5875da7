"""What each part of DCF adds, and the accuracy of the image-based baseline (Figure 8)."""

from experiments.common import DevSplit, build_parser

# Features are computed again at each of five scales per octave, every window is scored, and there is no verifier.
IMAGE_BASED = {"scales": 1, "octaves": 0.2, "screening": False, "models": 1}
# Features are computed once, and resized to scales that reach faces of about 450 px.
SINGLE_PASS = {"single_pass": True, "octaves": 4.0, "scales": 20}
VARIANTS = {
    "DCF": {},
    "One fragment of 16": {"fragments": False},
    "No second model": {"models": 1},
    "No regressor": {"regress": False},
    "Scale of the best window, as printed": {"scale_estimate": "max"},
    "Single pass, as printed": SINGLE_PASS,
    "Image-based baseline": IMAGE_BASED,
}


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    DevSplit(args).compare_settings(args.model, VARIANTS)


if __name__ == "__main__":
    main()
