"""Detecting the faces of a file and turning them into a mask plan."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from typing import Any

from denseface.anonymization.panorama import detect_in_panorama, has_panorama_seam
from denseface.anonymization.plan import FrameCallback, MaskPlan
from denseface.anonymization.plan_builder import FrameDetections, MaskPlanBuilder
from denseface.anonymization.thresholds import MaskThresholds
from denseface.detector import Detector
from denseface.errors import require_extra
from denseface.media.editable import EditableImage, read_editable_image
from denseface.media.formats import detect_media_type
from denseface.media.frame import Frame
from denseface.models.config import validate_number
from denseface.models.metadata import ModelMetadata
from denseface.models.registry import find_model_directory, get_most_accurate_model
from denseface.ops.nms import nms_max
from denseface.structures import Faces
from denseface.tracking.shots import build_thumbnail
from denseface.utils.arrays import RgbImage
from denseface.utils.threads import map_ordered

DEFAULT_FRAME_SECONDS = 0.1  # of an animation's frame without a duration, as in browsers
DUPLICATE_IOU_THRESHOLD = 0.6  # between views of one image


def _limit_proposals(model_settings: Mapping[str, Any], min_start_score: float) -> dict[str, float]:
    """Return the setting that makes a cascade refine only the proposals that could reach `min_start_score`.

    Weak detections are then a by-product. Refining every proposal that could become one is several times slower.
    """
    if not model_settings.get("first_weight"):
        return {}
    min_proposal_score = min_start_score ** (1 / model_settings["first_weight"])
    return {"lowest_score": max(min_proposal_score, model_settings.get("lowest_score", 0))}


class MaskPlanner:
    """Plans the masks of files. One planner may be shared by threads, and pickled.

    Args:
        model: As for `Detector`. By default the most accurate bundled model.
        threshold: Every detection with at least this score is masked. By default it depends on the detection's size.
        min_size, threads, device, settings: As for `Detector`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | None = None,
        threshold: float | None = None,
        min_size: float | None = None,
        threads: int | None = 1,
        device: str = "cpu",
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.model = model or get_most_accurate_model()
        metadata = ModelMetadata.read(find_model_directory(self.model))
        self.thresholds = MaskThresholds.from_model_threshold(metadata.threshold)
        if threshold is not None:
            self.thresholds = self.thresholds.with_start_threshold(validate_number("threshold", threshold, 0, 1))
        min_start_score = min(*self.thresholds.start, *self.thresholds.still_start)
        settings = {**_limit_proposals(metadata.settings, min_start_score), **(settings or {})}
        self.detector = Detector(
            self.model,
            threshold=min(self.thresholds.continuation),
            min_size=min_size,
            threads=threads,
            device=device,
            settings=settings,
            thorough=True,
        )

    def plan_masks(
        self, path: str | os.PathLike[str], workers: int = 1, on_frame: FrameCallback | None = None
    ) -> MaskPlan:
        """Plan the masks of an image or video file.

        Args:
            path: The input.
            workers: The number of a video's frames that are processed in parallel.
            on_frame: Called with each frame's index, once it has been processed.
        """
        if detect_media_type(path) != "video":
            return self.plan_image_masks(read_editable_image(path), on_frame)
        require_extra("video", "av")
        from denseface.media.video import read_video_frames

        with (
            closing(read_video_frames(path, self.detector.get_max_downscale)) as frames,
            closing(map_ordered(self._detect_in_video_frame, frames, workers, ahead=2)) as detections,
        ):
            return self._build_plan(detections, on_frame)

    def plan_image_masks(self, image: EditableImage, on_frame: FrameCallback | None = None) -> MaskPlan:
        """Like `plan_masks`, for an image that is already open. An animation is tracked like a video."""
        return self._build_plan(self._detect_in_pages(image), on_frame)

    def _build_plan(self, frames: Iterable[FrameDetections], on_frame: FrameCallback | None) -> MaskPlan:
        builder = MaskPlanBuilder(self.thresholds)
        for frame_index, frame in enumerate(frames):
            builder.add_frame(frame)
            if on_frame:
                on_frame(frame_index)
        return builder.build_plan()

    def _detect_in_view(self, view: RgbImage, downscale_factor: int) -> Faces:
        """Return the faces of a reduced image, in that image's own pixels."""
        height, width = view.shape[:2]
        faces = self.detector.detect_frame(
            Frame(view, width * downscale_factor, height * downscale_factor, downscale_factor)
        )
        return Faces(faces.boxes / downscale_factor, faces.scores)

    def _detect_in_views(self, views: Sequence[RgbImage], is_equirectangular: bool, downscale_factor: int = 1) -> Faces:
        """Return the faces, in pixels as displayed, that any of several renderings of one frame shows."""
        detect = functools.partial(self._detect_in_view, downscale_factor=downscale_factor)
        is_panorama = is_equirectangular or has_panorama_seam(views[0])
        faces = Faces.concatenate([detect_in_panorama(view, detect) if is_panorama else detect(view) for view in views])
        if is_panorama or len(views) > 1:
            faces = nms_max(faces, DUPLICATE_IOU_THRESHOLD)
        return Faces(faces.boxes * downscale_factor, faces.scores)

    def _detect_in_video_frame(self, frame: Frame) -> FrameDetections:
        faces = self._detect_in_views([frame.image], frame.is_equirectangular, frame.downscale_factor)
        thumbnail = build_thumbnail(frame.image)
        return FrameDetections(faces, frame.width, frame.height, frame.time, thumbnail, frame.is_interlaced)

    def _detect_in_pages(self, image: EditableImage) -> Iterator[FrameDetections]:
        time_seconds = 0.0
        for page in image.pages:
            views = page.build_detection_views()
            faces = self._detect_in_views(views, page.is_equirectangular)
            height, width = page.array.shape[:2]
            if image.is_animated:
                yield FrameDetections(faces, width, height, time_seconds, build_thumbnail(views[0]))
                time_seconds += page.duration_seconds or DEFAULT_FRAME_SECONDS
            else:
                yield FrameDetections(faces, width, height)
