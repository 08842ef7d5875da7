"""ROC and precision-recall plots."""

import os
from collections.abc import Mapping
from pathlib import Path

from denseface.errors import UsageError, require_extra
from denseface.evaluation.metrics import Curve
from denseface.evaluation.protocols.fddb import REPORTED_FALSE_POSITIVES
from denseface.utils.atomic import atomic_output_path, wrap_output_errors

MAX_PLOTTED_FALSE_POSITIVES = 2000
PLOT_SUFFIXES = (".png", ".svg", ".pdf", ".jpg", ".jpeg", ".webp")


def validate_plot_path(path: Path) -> None:
    """Raise `UsageError` if Matplotlib is missing, or `path` has no supported suffix."""
    require_extra("plot", "matplotlib")
    if path.suffix.lower() not in PLOT_SUFFIXES:
        raise UsageError(f"{path}: a plot's suffix must be one of {', '.join(PLOT_SUFFIXES)}, got {path.suffix!r}")


def plot_curves(
    path: str | os.PathLike[str], curves: Mapping[str, Curve], is_roc: bool = False, title: str = ""
) -> None:
    """Plot named `curves` into the file `path`: as ROC curves if `is_roc`, else as precision against recall."""
    path = Path(path)
    validate_plot_path(path)
    from matplotlib.figure import Figure

    figure = Figure((6, 4.2), layout="constrained")
    axes = figure.subplots()
    if is_roc:
        for name, curve in curves.items():
            label = f"{name} ({curve.compute_recall_at(REPORTED_FALSE_POSITIVES):.1f})"
            axes.plot(curve.false_positives, curve.recall, label=label)
        axes.set(xlabel="false positives", ylabel="recall", xlim=(0, MAX_PLOTTED_FALSE_POSITIVES))
    else:
        for name, curve in curves.items():
            axes.plot(curve.recall, curve.precision, label=f"{name} ({curve.compute_average_precision():.1f})")
        axes.set(xlabel="recall", ylabel="precision", xlim=(0, 1))
    axes.set_ylim(0, 1.01)
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right" if is_roc else "lower left", fontsize="small")
    with wrap_output_errors(path), atomic_output_path(path) as temporary_path:
        figure.savefig(temporary_path, format=path.suffix[1:].lower(), dpi=110)
