"""Writing a copy of an image or video file with a mask plan's tracks applied."""

import functools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from denseface.anonymization.plan import FrameCallback, MaskPlan, generate_hidden_boxes
from denseface.errors import require_extra
from denseface.media.editable import EditableImage, ImagePage, read_editable_image
from denseface.media.formats import detect_media_type
from denseface.media.image_writing import write_image
from denseface.media.orientation import unorient_boxes
from denseface.render.blur import MaskConfig, apply_masks
from denseface.utils.arrays import Array

if TYPE_CHECKING:
    from denseface.media.video_writing import EditableVideoFrame


@dataclass(frozen=True)
class RenderConfig:
    """How an anonymized copy is written.

    Attributes:
        mask: The masks' appearance.
        keep_location: Whether the GPS position is kept.
        drop_audio: Whether a video's audio streams are omitted.
    """

    mask: MaskConfig = field(default_factory=MaskConfig)
    keep_location: bool = False
    drop_audio: bool = False


def _mask_page(boxes: Array, config: MaskConfig, page: ImagePage) -> None:
    solid_value = page.convert_color(config.color) if config.style == "solid" else 0
    apply_masks(page.array, boxes, config, solid_value)


def _mask_video_frame(boxes: Array, config: MaskConfig, frame: EditableVideoFrame) -> None:
    """Mask each plane at its own resolution, so that no pixel outside a mask passes through a color conversion."""
    if not len(boxes):
        return
    normalized_boxes = unorient_boxes(boxes / np.tile((frame.width, frame.height), 2), frame.orientation)
    solid_values = frame.convert_color(config.color) if config.style == "solid" else [0] * len(frame.planes)
    for plane, solid_value in zip(frame.planes, solid_values, strict=True):
        apply_masks(plane, normalized_boxes * np.tile(plane.shape[::-1], 2), config, solid_value)


def _generate_edits[Target](
    mask_frame: Callable[[Array, MaskConfig, Target], None],
    plan: MaskPlan,
    config: MaskConfig,
    on_frame: FrameCallback | None,
) -> Iterator[Callable[[Target], None]]:
    for frame_index, boxes in enumerate(generate_hidden_boxes(plan)):
        if on_frame:
            on_frame(frame_index)
        yield functools.partial(mask_frame, boxes, config)


def render_image_masks(
    image: EditableImage,
    target: str | os.PathLike[str],
    plan: MaskPlan,
    config: RenderConfig,
    on_frame: FrameCallback | None = None,
) -> None:
    """Like `render_masks`, for an image that is already open. Its pages are modified."""
    write_image(image, target, _generate_edits(_mask_page, plan, config.mask, on_frame))


def render_masks(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    plan: MaskPlan,
    config: RenderConfig,
    on_frame: FrameCallback | None = None,
) -> None:
    """Write a copy of a file with the plan's hidden tracks masked. After an error, nothing has been written.

    Args:
        source: An image or video with `plan.frame_count` frames.
        target: The output path, whose suffix selects the format.
        plan: What to mask.
        config: How to write the copy.
        on_frame: Called with each frame's index, before it is masked. An exception from it aborts the file.
    """
    if detect_media_type(source) != "video":
        render_image_masks(read_editable_image(source, config.keep_location), target, plan, config, on_frame)
        return
    require_extra("video", "av")
    from denseface.media.video_writing import rewrite_video

    edits = _generate_edits(_mask_video_frame, plan, config.mask, on_frame)
    rewrite_video(source, target, edits, keep_location=config.keep_location, drop_audio=config.drop_audio)
