"""Anonymizing one file: planning its masks, then rendering them."""

import functools
import os
from collections.abc import Mapping
from typing import Any

from denseface.anonymization.plan import MaskPlan
from denseface.anonymization.planning import MaskPlanner
from denseface.anonymization.rendering import RenderConfig, render_image_masks, render_masks
from denseface.errors import UsageError
from denseface.media.editable import read_editable_image
from denseface.media.formats import detect_media_type
from denseface.media.output_formats import validate_target
from denseface.models.config import validate_number
from denseface.models.registry import is_bundled_model
from denseface.render.blur import DEFAULT_COLOR, DEFAULT_MARGIN, Color, MaskConfig, MaskShape, MaskStyle
from denseface.utils.threads import count_available_cores

_load_cached_planner = functools.lru_cache(maxsize=2)(MaskPlanner)


def anonymize_file(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    planner: MaskPlanner,
    config: RenderConfig,
    workers: int,
) -> MaskPlan:
    """Plan and render the masks of one file, and return the plan.

    An image is decoded once. A video is decoded twice, so that look-ahead holds boxes and no frames.
    """
    if detect_media_type(source) == "video":
        plan = planner.plan_masks(source, workers)
        render_masks(source, target, plan, config)
    else:
        image = read_editable_image(source, config.keep_location)
        plan = planner.plan_image_masks(image)
        render_image_masks(image, target, plan, config)
    return plan


def anonymize(
    source: str | os.PathLike[str],
    target: str | os.PathLike[str],
    *,
    style: MaskStyle = "blur",
    shape: MaskShape = "ellipse",
    margin: float = DEFAULT_MARGIN,
    color: Color = DEFAULT_COLOR,
    keep_location: bool = False,
    drop_audio: bool = False,
    model: str | os.PathLike[str] | None = None,
    threshold: float | None = None,
    min_size: float | None = None,
    device: str = "cpu",
    settings: Mapping[str, Any] | None = None,
    workers: int | None = None,
) -> MaskPlan:
    """Write a copy of an image or video file with every face masked, as `denseface blur` does.

    Args:
        source: The input's path.
        target: The output's path, whose suffix selects the format. After an error, nothing has been written.
        style, shape, margin, color: As for `blur`.
        keep_location: Whether the GPS position is kept.
        drop_audio: Whether a video's audio streams are omitted.
        model: As for `Detector`. By default the most accurate bundled model.
        threshold: Every detection with at least this score is masked. By default it depends on the detection's size.
        min_size, device, settings: As for `Detector`.
        workers: The number of threads that detect faces. By default all cores for a video, and up to 4 for an image.

    Returns:
        The plan that was applied. Its `hidden_track_count` is 0 if no face was found.

    Raises:
        UsageError: An argument is invalid, or `target` is `source`.
        MediaError: `source` cannot be read.
        OutputError: `target` cannot be written.
    """
    for name, path in (("source", source), ("target", target)):
        if not isinstance(path, str | os.PathLike):
            raise UsageError(
                f"{name} must be a path, got {type(path).__name__}; use denseface.blur for images in memory"
            )
    config = RenderConfig(MaskConfig(style, shape, margin, color), keep_location, drop_audio)
    if workers is not None:
        workers = validate_number("workers", workers, 1, is_integer=True)
    if os.path.exists(source) and os.path.exists(target) and os.path.samefile(source, target):
        raise UsageError(f"{os.fspath(target)}: is the input, and would be overwritten; choose another target")
    validate_target(source, target)
    threads = 1 if detect_media_type(source) == "video" else workers
    if not settings and (model is None or (isinstance(model, str) and is_bundled_model(model))):
        planner = _load_cached_planner(model, threshold, min_size, threads, device)
    else:
        planner = MaskPlanner(model, threshold, min_size, threads, device, settings)
    return anonymize_file(source, target, planner, config, workers or count_available_cores())
