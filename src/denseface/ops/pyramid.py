"""An image at every power-of-two downscale, and patches warped from it without aliasing."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from denseface.utils.arrays import Array, RgbImage

MAX_LEVEL_UPSCALE = 1.25  # a patch is sampled from the coarsest level that it enlarges by at most this factor
_WARP_FLAGS = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP


class Pyramid:
    """`pyramid[k]` is the image at 1/2**k size. Levels that are not given are computed on first use.

    Attributes:
        width, height: The size of level 0 in pixels.
        depth: The number of levels, down to one whose shorter side is one pixel.
    """

    def __init__(self, *levels: RgbImage) -> None:
        self._levels = list(levels)
        self.height, self.width = levels[0].shape[:2]
        self.depth = min(self.height, self.width).bit_length()

    def __getitem__(self, level: int) -> RgbImage:
        while len(self._levels) <= level:
            finer = self._levels[-1]
            height, width = finer.shape[0] // 2, finer.shape[1] // 2
            # Dropping an odd row or column keeps the ratio at exactly two.
            cropped = finer[: 2 * height, : 2 * width]
            self._levels.append(np.asarray(cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)))
        return self._levels[level]

    def resize_image(self, scale: float) -> RgbImage:
        """Return the image with every coordinate multiplied by exactly `scale`, and at least one pixel."""
        level = min(max(math.floor(-math.log2(scale)), 0), self.depth - 1)
        image = self[level]
        level_scale = scale * (1 << level)
        if level_scale == 1:
            return image
        if min(image.shape[:2]) * level_scale < 1:
            return image[:1, :1]
        return np.asarray(cv2.resize(image, None, fx=level_scale, fy=level_scale, interpolation=cv2.INTER_LINEAR))

    def warp_patches(
        self,
        transforms: Array | Sequence[Sequence[Sequence[float]]],
        size: tuple[int, int],
        border: int = cv2.BORDER_CONSTANT,
    ) -> RgbImage:
        """Return (N, height, width, channels) patches, each sampled bilinearly from the level that fits its scale.

        Args:
            transforms: (N, 2, 3) affine transforms from patch pixels to pixels of level 0.
            size: The width and height of a patch.
            border: OpenCV's border mode outside the image. The default is black.
        """
        patches = np.empty((len(transforms), size[1], size[0], *self._levels[0].shape[2:]), np.uint8)
        matrices = transforms.tolist() if isinstance(transforms, np.ndarray) else transforms
        for index, ((xx, xy, x_offset), (yx, yy, y_offset)) in enumerate(matrices):
            level = min(int(math.log2(max(math.hypot(xx, yx) * MAX_LEVEL_UPSCALE, 1))), self.depth - 1)
            scale = 1 / (1 << level)
            xx, xy, yx, yy = xx * scale, xy * scale, yx * scale, yy * scale
            # OpenCV puts pixel centers, not corners, at integer coordinates.
            x_offset = x_offset * scale + (xx + xy - 1) / 2
            y_offset = y_offset * scale + (yx + yy - 1) / 2
            matrix = np.array(((xx, xy, x_offset), (yx, yy, y_offset)))
            cv2.warpAffine(self[level], matrix, size, patches[index], _WARP_FLAGS, border)
        return patches
