"""A model's FDDB and AFW curves beside published ones."""

from pathlib import Path

import numpy as np

from denseface.evaluation import evaluate, plot_curves
from denseface.evaluation.metrics import Curve
from experiments.common import build_parser

AFW_METRIC = "AP refitted"


def read_published_roc(path: Path) -> Curve:
    """Read a text file whose first columns are recall and false positives."""
    points = np.loadtxt(path, usecols=(0, 1))
    recall, false_positives = points[np.lexsort(points.T)].T
    return Curve(np.zeros(len(points)), recall, false_positives, 1)


def _list_text_files(directory: Path | None) -> list[Path]:
    return sorted(directory.glob("*.txt")) if directory else []


def main() -> None:
    parser = build_parser(__doc__, "dcf")
    parser.add_argument("--only", choices=("afw", "fddb"), help="evaluate one test set")
    parser.add_argument("--afw-side", type=int, default=640, help="the longest side of AFW's images, in pixels")
    parser.add_argument("--fddb-curves", type=Path, help="a directory of files with recall and false positives")
    parser.add_argument("--afw-detections", type=Path, help="a directory of other detectors' stored detections")
    args = parser.parse_args()
    name = Path(args.model).name
    if args.only != "fddb":
        report = evaluate("afw", args.data / "afw", args.model, longest_side=args.afw_side, workers=1)
        print(f"AFW\n{report}", flush=True)
        curves = {f"our {name}": report.curves[AFW_METRIC]}
        for path in _list_text_files(args.afw_detections):
            curves[path.stem] = evaluate("afw", args.data / "afw", detections=path).curves[AFW_METRIC]
        plot_curves(args.figures / f"{name}-afw.png", curves, is_roc=False, title="AFW, refitted")
    if args.only != "afw":
        report = evaluate("fddb", args.data / "fddb", args.model, workers=1)
        print(f"FDDB\n{report}")
        curves = {f"our {name}": report.curves["discrete"]}
        for path in _list_text_files(args.fddb_curves):
            if "continuous" not in path.stem:
                curves[path.stem] = read_published_roc(path)
        plot_curves(args.figures / f"{name}-fddb.png", curves, is_roc=True, title="FDDB, discrete")


if __name__ == "__main__":
    main()
