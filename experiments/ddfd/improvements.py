"""The paper's two proposals against the method as printed: full-length runs that differ in one setting each."""

from experiments.common import DevSplit, build_parser, print_table
from experiments.ddfd.responses import estimate_mean_scores, score_faces
from experiments.ddfd.settings import PRINTED_POSTPROCESSING, PRINTED_PYRAMID
from experiments.training_runs import add_training_arguments, train_model

CONTROL = "as-printed"
RECIPE_SETTINGS = {
    CONTROL: {"balance_poses": False, "occlude": False},
    "balanced-poses": {"balance_poses": True, "occlude": False},
    "occlusion": {"balance_poses": False, "occlude": True},
}
PRINTED_INFERENCE_SETTINGS = PRINTED_PYRAMID | PRINTED_POSTPROCESSING


def main() -> None:
    parser = build_parser(__doc__, "ddfd")
    add_training_arguments(parser)
    args = parser.parse_args()
    models = {name: train_model(args, f"ddfd-{name}", "ddfd", settings) for name, settings in RECIPE_SETTINGS.items()}
    dev = DevSplit(args)
    dev.print_comparison({name: dev.detect_faces(model, PRINTED_INFERENCE_SETTINGS) for name, model in models.items()})
    scores = {name: estimate_mean_scores(score_faces(model, dev), len(dev)) for name, model in models.items()}
    control_scores = scores.pop(CONTROL)
    rows = [
        [condition, control, *(variant_scores[condition] - control for variant_scores in scores.values())]
        for condition, control in control_scores.items()
    ]
    print_table(["Mean score, %", CONTROL, *(f"{name}, change" for name in scores)], rows)


if __name__ == "__main__":
    main()
