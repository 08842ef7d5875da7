"""Table 2: train the `dcf-paper` recipe, and compare it with the bundled model on the dev split."""

from experiments.common import DevSplit, build_parser
from experiments.training_runs import add_training_arguments, train_model


def main() -> None:
    parser = build_parser(__doc__, "dcf")
    add_training_arguments(parser)
    args = parser.parse_args()
    models = {args.model: args.model, "Table 2's settings": train_model(args, "dcf-paper", "dcf-paper", {})}
    dev = DevSplit(args)
    dev.print_comparison({name: dev.detect_faces(model, {}) for name, model in models.items()})


if __name__ == "__main__":
    main()
