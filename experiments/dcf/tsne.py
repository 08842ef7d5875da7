"""Figure 7 (a) and (b): t-SNE of the trained scanner's native and resized features, on windows of the dev split."""

import numpy as np
import torch
from matplotlib.figure import Figure
from sklearn.decomposition import PCA
from sklearn.manifold import TSNE

from denseface.training import load_trained
from denseface.training.recipes.dcf import SCANNER
from experiments.common import build_parser, save_figure
from experiments.dcf.patches import DevWindows, predict_patches
from experiments.training_runs import load_dev_faces

POINT_COUNT = 5_000
RESIZED_SCALE = 1.5
PCA_COMPONENTS = 50


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    torch.set_num_threads(1)
    scanner = load_trained(args.model)[SCANNER]
    windows = DevWindows(load_dev_faces(args), POINT_COUNT // args.every)
    # Alternate windows are native and resized, and one embedding holds both.
    is_resized = np.arange(len(windows.is_face)) % 2 == 1
    native, resized = (predict_patches(scanner, windows.extract_patches(scale)) for scale in (1, RESIZED_SCALE))
    features = np.where(is_resized[:, None], resized.features, native.features)
    points = TSNE(random_state=0).fit_transform(PCA(PCA_COMPONENTS, random_state=0).fit_transform(features))
    figure = Figure((7, 3.4), layout="constrained")
    panels = {"Native": ~is_resized, f"Resized from {32 * RESIZED_SCALE:g} px": is_resized}
    for axes, (title, mask) in zip(figure.subplots(1, 2, sharex=True, sharey=True), panels.items(), strict=True):
        axes.scatter(*points[mask].T, s=2, c=np.where(windows.is_face[mask], "crimson", "steelblue"))
        axes.set(title=title, xticks=[], yticks=[])
    save_figure(figure, args.figures / "dcf-tsne.png")


if __name__ == "__main__":
    main()
