"""Figures 5 and 6: the first layer's filters, and one fragment of the complete features of a portrait."""

import cv2
import torch
from matplotlib.figure import Figure
from skimage import data

from denseface.training import load_trained
from denseface.training.recipes.dcf import SCANNER
from experiments.common import build_parser, save_figure


@torch.no_grad()
def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    scanner = load_trained(args.model)[SCANNER]
    image = cv2.cvtColor(data.astronaut(), cv2.COLOR_RGB2GRAY)
    fragment = scanner.extract_fragments(torch.from_numpy(image)[None, :, :, None])[0, 0][0]
    for name, panels in (("filters", scanner.conv1.reparameterize().weight[:, 0]), ("fragment", fragment)):
        figure = Figure((8, 2.1), layout="constrained")
        for axes, values in zip(figure.subplots(2, 8).flat, panels, strict=True):
            axes.imshow(values, cmap="gray", interpolation="nearest")
            axes.set_axis_off()
        save_figure(figure, args.figures / f"dcf-{name}.png")


if __name__ == "__main__":
    main()
