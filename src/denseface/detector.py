"""The public detector: loads a model, decodes the input, runs the model's pipeline and postprocesses."""

import functools
import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, Literal

import cv2
import numpy as np

from denseface.detectors import DetectionPipeline, load_config, load_pipeline_type
from denseface.detectors.postprocessing import postprocess_candidates
from denseface.errors import UsageError, require_extra
from denseface.media.exposure import build_exposure_views
from denseface.media.formats import detect_media_type
from denseface.media.frame import Frame
from denseface.media.images import ImageSource, is_array_source, read_frame, read_frames
from denseface.models.config import validate_number
from denseface.models.metadata import ModelMetadata
from denseface.models.registry import find_model_directory, is_bundled_model
from denseface.models.sessions import SessionFactory
from denseface.ops.heatmap import rasterize_heatmap
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces
from denseface.utils.arrays import Array
from denseface.utils.threads import count_available_cores, map_ordered

LARGE_IMAGE_PIXELS = 5_000_000
LARGE_IMAGE_MIN_SIZE = 24
MAX_DEFAULT_THREADS = 4
MIN_FACE_SIZE = 12  # upscaling for smaller faces would cost much and find nothing
MAX_UPSCALE = 4 / 3  # a little upscaling after a downscaled decode is far cheaper than decoding at full size
HEATMAP_SCORE_THRESHOLD = 0.05


class Detector:
    """Detects faces. One detector may be shared by many threads, pickled, and inherited by a forked process.

    Args:
        model: A bundled model's name, or the path of a model directory or training run.
        threshold: The minimum score, in [0, 1]; by default the model's own.
        min_size: The minimum length of a box's longer side, in pixels. Larger is faster. By default there is
            no limit, except that images above 5 megapixels are searched for faces from about 24 px.
        threads: The number of threads for one call; by default the available cores, up to four.
        device: "cpu" runs the int8 networks, and "cuda" the float ones.
        settings: Overrides of `card.settings`, such as `{"merge": "avg", "overlap": 0.2}`.
        thorough: Search for the smallest faces above 5 megapixels too, as anonymization needs.
        channel_order: "bgr" if arrays come from OpenCV. It does not apply to files, bytes or PIL images.

    Attributes:
        card: The model's metadata.
        config: The model's settings, with the overrides applied.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "default",
        threshold: float | None = None,
        min_size: float | None = None,
        threads: int | None = None,
        device: str = "cpu",
        settings: Mapping[str, Any] | None = None,
        thorough: bool = False,
        *,
        channel_order: Literal["rgb", "bgr"] = "rgb",
    ) -> None:
        if threshold is not None:
            threshold = validate_number("threshold", threshold, 0, 1)
        if min_size is not None:
            min_size = validate_number("min_size", min_size, 0, exclude_minimum=True)
        if threads is not None:
            threads = validate_number("threads", threads, 1, is_integer=True)
        if channel_order not in ("rgb", "bgr"):
            raise UsageError(f"channel_order must be 'rgb' or 'bgr', got {channel_order!r}")
        self.model_directory = find_model_directory(model)
        self.card = ModelMetadata.read(self.model_directory)
        self.config = load_config(self.card, self.model_directory).with_overrides(settings or {})
        self.threshold = self.card.threshold if threshold is None else threshold
        self.min_size = min_size
        self.thorough = thorough
        self.device = device
        self.channel_order = channel_order
        # A bundled model is pickled by name, because its path differs between machines.
        self._model = os.fspath(model if is_bundled_model(model) else self.model_directory)
        self._requested_threads = threads
        self._threads = threads or min(count_available_cores(), MAX_DEFAULT_THREADS)
        self._pipeline = self._create_pipeline(self._threads)

    def _create_pipeline(self, threads: int) -> DetectionPipeline:
        sessions = SessionFactory(self.model_directory, threads, self.device)
        return load_pipeline_type(self.card.method)(sessions, self.config)

    @functools.cached_property
    def _single_threaded_pipeline(self) -> DetectionPipeline:
        """For a pool of workers: one image per thread scales better than many threads per image."""
        return self._pipeline if self._threads == 1 or self.device == "cuda" else self._create_pipeline(1)

    def __reduce__(self) -> tuple[Any, ...]:
        settings = self.config.to_settings()
        arguments = self._model, self.threshold, self.min_size, self._requested_threads, self.device, settings
        return type(self), arguments, {"thorough": self.thorough, "channel_order": self.channel_order}

    def __repr__(self) -> str:
        return f"Detector({self._model!r}, threshold={self.threshold}, min_size={self.min_size})"

    def __call__(self, image: ImageSource) -> Faces:
        """Return the faces, by descending score, in a path, bytes, binary file, PIL image or array.

        Only the first page or frame of a file is read; `frames` reads them all.
        """
        return self.detect_frame(self._read_frame(image))

    def detect_batch(self, images: Iterable[ImageSource], *, workers: int | None = None) -> list[Faces]:
        """Return the faces of each image, in order. The first image that cannot be read raises its error.

        Args:
            images: Consumed lazily, so a generator may yield more images than fit in memory.
            workers: The number of images decoded and searched at once; by default the available cores.
        """
        shape = tuple(getattr(images, "shape", ()))
        is_single_array = len(shape) == 2 or (len(shape) == 3 and shape[2] <= 4)
        if is_single_array or isinstance(images, str | bytes) or hasattr(images, "read"):
            raise UsageError("images must be an iterable of images, got a single image; pass [image]")
        if not hasattr(images, "__iter__"):
            raise UsageError(f"images must be an iterable of images, got {type(images).__name__}")
        workers = count_available_cores() if workers is None else workers
        workers = validate_number("workers", workers, 1, is_integer=True)
        pipeline = self._single_threaded_pipeline
        return list(map_ordered(lambda image: self._detect(pipeline, self._read_frame(image)), images, workers))

    def frames(
        self, image: ImageSource, *, full_size: bool = True, workers: int | None = None
    ) -> Iterator[tuple[Frame, Faces]]:
        """Yield every page or frame of an image or a video file with its faces.

        For a video, `frame.time` and `faces.track_ids` are set.

        Args:
            image: Any image source, or the path of a video.
            full_size: If false, large frames may be decoded downscaled, which is faster. Boxes are then still in
                displayed pixels, and `frame.image` is smaller than that by `frame.downscale_factor`.
            workers: The number of video frames searched at once; by default the detector's `threads`.
        """
        workers = self._threads if workers is None else validate_number("workers", workers, 1, is_integer=True)
        get_max_downscale = None if full_size else self.get_max_downscale
        if is_array_source(image):
            frame = self._read_frame(image)
            yield frame, self.detect_frame(frame)
        elif isinstance(image, str | os.PathLike) and detect_media_type(os.fspath(image)) == "video":
            require_extra("video", "av")
            from denseface.media.video import read_video_frames

            yield from self._track_faces(read_video_frames(image, get_max_downscale), workers)
        else:
            yield from ((frame, self.detect_frame(frame)) for frame in read_frames(image, get_max_downscale))

    def _track_faces(self, frames: Iterable[Frame], workers: int) -> Iterator[tuple[Frame, Faces]]:
        from denseface.tracking.tracker import Tracker

        tracker = Tracker()
        pipeline = self._single_threaded_pipeline
        results = map_ordered(lambda frame: (frame, self._detect(pipeline, frame)), frames, workers, ahead=2)
        for frame, faces in results:
            assert frame.time is not None
            yield frame, tracker.update(faces, frame.time, frame.image)

    def heat_map(self, image: ImageSource) -> Array:
        """Return a (height, width) array in [0, 1]: the best dense score among the boxes centered near each pixel."""
        frame = self._read_frame(image)
        min_size = self._get_search_size(frame.width, frame.height) / frame.downscale_factor
        windows = self._pipeline.score_windows(Pyramid(frame.image), min_size, HEATMAP_SCORE_THRESHOLD)
        return rasterize_heatmap(windows.boxes * frame.downscale_factor, windows.scores, frame.width, frame.height)

    def get_max_downscale(self, width: int, height: int) -> float:
        """Return the largest factor by which an image of this size may be downscaled while it is decoded."""
        return self._get_search_size(width, height) / self._pipeline.min_face_size * MAX_UPSCALE

    def detect_frame(self, frame: Frame) -> Faces:
        """Return the faces in a decoded RGB frame, in pixels of the frame as displayed."""
        return self._detect(self._pipeline, frame)

    def _read_frame(self, image: ImageSource) -> Frame:
        frame = read_frame(image, self.get_max_downscale)
        if self.channel_order == "bgr" and is_array_source(image):
            return replace(frame, image=np.asarray(cv2.cvtColor(frame.image, cv2.COLOR_BGR2RGB)))
        return frame

    def _get_search_size(self, width: int, height: int) -> float:
        """Return the size, in displayed pixels, of the smallest faces to search for."""
        if self.min_size:
            return max(self.min_size, MIN_FACE_SIZE)
        is_large = width * height > LARGE_IMAGE_PIXELS and not self.thorough
        return max(self._pipeline.min_face_size, LARGE_IMAGE_MIN_SIZE if is_large else MIN_FACE_SIZE)

    def _detect(self, pipeline: DetectionPipeline, frame: Frame) -> Faces:
        search_size = self._get_search_size(frame.width, frame.height) / frame.downscale_factor
        parts = [pipeline(Pyramid(view), search_size, self.threshold) for view in build_exposure_views(frame.image)]
        return postprocess_candidates(
            parts[0] if len(parts) == 1 else Faces.concatenate(parts),
            self.config,
            scale=frame.downscale_factor,
            image_size=(frame.width, frame.height),
            threshold=self.threshold,
            min_size=self.min_size or 0,
        )


@functools.lru_cache(maxsize=4)
def _load_bundled_detector(model: str, threshold: float | None, min_size: float | None, channel_order: Any) -> Detector:
    return Detector(model, threshold, min_size, channel_order=channel_order)


def detect(
    image: ImageSource,
    model: str | os.PathLike[str] = "default",
    threshold: float | None = None,
    min_size: float | None = None,
    *,
    channel_order: Literal["rgb", "bgr"] = "rgb",
) -> Faces:
    """Return the faces in `image`. See `Detector` for the parameters. A bundled model stays loaded between calls."""
    if is_bundled_model(model):
        return _load_bundled_detector(os.fspath(model), threshold, min_size, channel_order)(image)
    return Detector(model, threshold, min_size, channel_order=channel_order)(image)
