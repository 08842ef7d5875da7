"""Weights files and checkpoints, both as safetensors, which holds no code."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from denseface.errors import ModelError
from denseface.models.migration import migrate_tensor_key
from denseface.utils.atomic import write_atomically

FORMAT_VERSION = "2"


@dataclass
class TrainState:
    """How far a stage has come: optimizer steps, their wall-clock seconds, and the fraction of the budget spent."""

    step: int = 0
    seconds: float = 0.0
    progress: float = 0.0


def write_tensors(path: Path, tensors: dict[str, Tensor], **metadata: str) -> None:
    """Write a safetensors file atomically, with the format version and `metadata` in its header."""
    cpu_tensors = {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}
    write_atomically(path, safetensors.torch.save(cpu_tensors, {"denseface": FORMAT_VERSION, **metadata}))


def read_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, str]]:
    """Return a file's tensors, with the keys of the current format, and its header's metadata."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118
    except (OSError, safetensors.SafetensorError) as error:
        raise ModelError(f"{path}: not a readable weights file: {error}") from error
    version = metadata.get("denseface")
    if version == "1":
        return {migrate_tensor_key(key): tensor for key, tensor in tensors.items()}, metadata
    if version != FORMAT_VERSION:
        raise ModelError(f"{path}: weights format {version}; this denseface reads formats 1 to {FORMAT_VERSION}")
    return tensors, metadata


def _select_prefix(tensors: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in tensors.items() if key.startswith(prefix)}


def _load_state_dict(network: nn.Module, tensors: dict[str, Tensor], path: Path) -> None:
    try:
        network.load_state_dict(tensors)
    except RuntimeError as error:
        raise ModelError(f"{path}: the tensor keys or shapes do not match the networks' architecture") from error


def load_weights(networks: nn.Module, path: Path) -> None:
    """Load a model's weights file into `networks`. Raises `ModelError` if it does not match them."""
    tensors, _ = read_tensors(path)
    _load_state_dict(networks, tensors, path)


def save_checkpoint(path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer], state: TrainState) -> None:
    """Write the network, the optimizers' state and `state` into one file, at full precision."""
    tensors = {f"network.{key}": tensor for key, tensor in network.state_dict().items()}
    for optimizer_index, optimizer in enumerate(optimizers):
        for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
            prefix = f"optimizer{optimizer_index}.{parameter_index}"
            tensors |= {f"{prefix}.{name}": tensor for name, tensor in parameter_state.items()}
    write_tensors(path, tensors, position=json.dumps(asdict(state)))


def load_checkpoint(path: Path, network: nn.Module, optimizers: list[torch.optim.Optimizer]) -> TrainState:
    """Restore the network and the optimizers in place, and return the saved state."""
    tensors, metadata = read_tensors(path)
    _load_state_dict(network, _select_prefix(tensors, "network."), path)
    for optimizer_index, optimizer in enumerate(optimizers):
        parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        optimizer_state: dict[int, dict[str, Tensor]] = {}
        for key, tensor in _select_prefix(tensors, f"optimizer{optimizer_index}.").items():
            parameter_index, name = key.split(".")
            parameter = parameters[int(parameter_index)]
            if tensor.shape == parameter.shape:
                # A fused optimizer needs its state in the parameter's memory format.
                tensor = torch.empty_like(parameter).copy_(tensor)
            optimizer_state.setdefault(int(parameter_index), {})[name] = tensor
        optimizer.load_state_dict(optimizer.state_dict() | {"state": optimizer_state})
    return TrainState(**json.loads(metadata["position"]))
