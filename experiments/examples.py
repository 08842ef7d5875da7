"""Example detections and the response map, as in both papers' figures, on a collage of one public-domain portrait."""

import cv2
import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from skimage import data

from denseface import Detector
from denseface.utils.arrays import RgbImage
from experiments.common import build_parser, save_figure

PANEL_SIZE = 200
FACE_CENTER = (224.0, 120.0)  # in NASA's portrait in scikit-image
ROLLS_DEGREES = (0, 15, 30, 45, 90)
SCALES = (0.4, 1.1)
OCCLUDED_FRACTIONS = (0.25, 0.5, 0.75)
PANEL_SCALE = 0.7
FACE_HEIGHT = 116
LABEL_BACKGROUND = {"color": "black", "pad": 0.5}


def _make_panel(roll_degrees: float = 0, scale: float = PANEL_SCALE, occluded_fraction: float = 0) -> RgbImage:
    transform = cv2.getRotationMatrix2D(FACE_CENTER, roll_degrees, scale)
    transform[:, 2] += PANEL_SIZE / 2 - np.array(FACE_CENTER)
    panel = np.asarray(cv2.warpAffine(data.astronaut(), transform, (PANEL_SIZE, PANEL_SIZE)))
    if occluded_fraction:
        top = round(PANEL_SIZE / 2 + FACE_HEIGHT * scale * (0.5 - occluded_fraction))
        panel[top:] = data.coffee()[: PANEL_SIZE - top, :PANEL_SIZE]
    return panel


def make_collage() -> RgbImage:
    """Return the portrait rotated (top row), and resized and occluded (bottom row)."""
    rotated = [_make_panel(roll_degrees=roll) for roll in ROLLS_DEGREES]
    resized = [_make_panel(scale=scale) for scale in SCALES]
    occluded = [_make_panel(occluded_fraction=fraction) for fraction in OCCLUDED_FRACTIONS]
    return np.vstack([np.hstack(rotated), np.hstack(resized + occluded)])


def main() -> None:
    args = build_parser(__doc__, "dcf").parse_args()
    detector = Detector(args.model, threads=1)
    image = make_collage()
    figure = Figure((10, 2.2), layout="constrained")
    image_axes, heatmap_axes = figure.subplots(1, 2)
    image_axes.imshow(image)
    for face in detector(image):
        left, top, right, bottom = face.box
        image_axes.add_patch(Rectangle((left, top), right - left, bottom - top, fill=False, color="lime"))
        image_axes.text(left, top - 4, f"{face.score:.3f}", color="lime", size=6, va="bottom", bbox=LABEL_BACKGROUND)
    heatmap_axes.imshow(detector.heat_map(image), vmin=0, vmax=1)
    for axes in (image_axes, heatmap_axes):
        axes.set_axis_off()
    save_figure(figure, args.figures / f"{detector.card.method}-examples.jpg")


if __name__ == "__main__":
    main()
