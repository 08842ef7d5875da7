"""Figure 5: the number of scales per octave."""

from experiments.common import DevSplit, build_parser

SCALES_PER_OCTAVE = (3, 2, 5, 7)


def main() -> None:
    args = build_parser(__doc__, "ddfd").parse_args()
    variants = {f"{count} per octave": {"scales_per_octave": count} for count in SCALES_PER_OCTAVE}
    DevSplit(args).compare_settings(args.model, variants)


if __name__ == "__main__":
    main()
