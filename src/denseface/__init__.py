"""Find faces of any size, at any angle, in photos and video, on a CPU."""

import importlib
import os
from typing import TYPE_CHECKING

__version__ = "0.2.0"

# ONNX Runtime reports usage to its makers unless this is set before it is imported.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Each name is imported on first use, so that a program waits only for what it needs.
_MODULES = {
    "anonymize": "anonymization.api",
    "Detector": "detector",
    "detect": "detector",
    "DensefaceError": "errors",
    "LabelError": "errors",
    "MediaError": "errors",
    "ModelError": "errors",
    "OutputError": "errors",
    "UsageError": "errors",
    "evaluate": "evaluation",
    "nms_avg": "ops.nms",
    "nms_max": "ops.nms",
    "crop": "render.align",
    "blur": "render.blur",
    "draw": "render.draw",
    "overlay": "render.heatmap",
    "Face": "structures",
    "Faces": "structures",
    "Tracker": "tracking.tracker",
}

if TYPE_CHECKING:
    from denseface.anonymization.api import anonymize as anonymize
    from denseface.detector import Detector as Detector
    from denseface.detector import detect as detect
    from denseface.errors import DensefaceError as DensefaceError
    from denseface.errors import LabelError as LabelError
    from denseface.errors import MediaError as MediaError
    from denseface.errors import ModelError as ModelError
    from denseface.errors import OutputError as OutputError
    from denseface.errors import UsageError as UsageError
    from denseface.evaluation import evaluate as evaluate
    from denseface.ops.nms import nms_avg as nms_avg
    from denseface.ops.nms import nms_max as nms_max
    from denseface.render.align import crop as crop
    from denseface.render.blur import blur as blur
    from denseface.render.draw import draw as draw
    from denseface.render.heatmap import overlay as overlay
    from denseface.structures import Face as Face
    from denseface.structures import Faces as Faces
    from denseface.tracking.tracker import Tracker as Tracker
else:
    __all__ = sorted(_MODULES)

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
