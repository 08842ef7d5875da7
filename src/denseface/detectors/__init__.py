"""Detection methods. Each turns an image pyramid into candidate faces, with NumPy and ONNX Runtime only."""

import importlib
from pathlib import Path
from typing import Any, ClassVar, Protocol

from denseface.errors import ModelError, UsageError
from denseface.models.config import InferenceConfig
from denseface.models.metadata import ModelMetadata
from denseface.models.sessions import SessionFactory
from denseface.ops.pyramid import Pyramid
from denseface.structures import Faces

# The module and class of each method. Only the method in use is imported.
PIPELINES = {
    "cascade": ("cascade", "CascadeDetector"),
    "dcf": ("dcf", "DcfDetector"),
    "ddfd": ("ddfd", "DdfdDetector"),
}


class DetectionPipeline(Protocol):
    """One detection method. Sizes and coordinates are in pixels of the pyramid's level 0.

    Attributes:
        config_type: The method's settings. The constructor takes an instance.
        min_face_size: The face size that is found without resizing the image.
    """

    config_type: ClassVar[type[InferenceConfig]]
    min_face_size: float

    def __init__(self, sessions: SessionFactory, config: Any) -> None: ...

    def __call__(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return candidates in any order, before NMS. Some may be below `min_size` or `threshold`."""

    def score_windows(self, pyramid: Pyramid, min_size: float, threshold: float) -> Faces:
        """Return the boxes of dense inference that score above `threshold`, before any NMS or refinement."""


def load_pipeline_type(method: str) -> type[DetectionPipeline]:
    """Import and return the class of `method`, a key of `PIPELINES`."""
    module_name, class_name = PIPELINES[method]
    return getattr(importlib.import_module(f"{__name__}.{module_name}"), class_name)


def load_config(metadata: ModelMetadata, model_directory: Path) -> InferenceConfig:
    """Return the typed settings of a model. An unknown method or an invalid stored setting raises `ModelError`."""
    if metadata.method not in PIPELINES:
        methods = ", ".join(PIPELINES)
        raise ModelError(f"{model_directory}: unknown method {metadata.method!r}; expected one of {methods}")
    try:
        return load_pipeline_type(metadata.method).config_type.from_settings(metadata.settings)
    except UsageError as error:
        raise ModelError(f"{model_directory}: {error}") from error
