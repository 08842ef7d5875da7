"""Training: the only package that imports PyTorch. `train(TrainConfig(recipe, data), run_directory)` runs a recipe."""

from denseface.errors import require_extra

require_extra("train", "torch", "onnx", "safetensors")

from denseface.training.config import TrainConfig  # noqa: E402
from denseface.training.trainer import load_trained, train  # noqa: E402

__all__ = ["TrainConfig", "load_trained", "train"]
