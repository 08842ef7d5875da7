"""The Muon optimizer, and the learning-rate schedule."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from denseface.training.hyperparameters import Hyperparameters
from denseface.training.networks.layers import PredictionConv

type OptimizerFactory = Callable[[nn.Module], list[torch.optim.Optimizer]]

NEWTON_SCHULZ_STEPS = 5
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)  # of x, x^3 and x^5
ADAM_BETAS = (0.9, 0.98)


@dataclass(frozen=True, kw_only=True)
class ScheduleConfig(Hyperparameters):
    """A linear warmup, a constant rate, and a linear decay to zero over the last `decay_fraction` of the budget."""

    warmup_steps: int = 60
    decay_fraction: float = 0.7
    max_gradient_norm: float = 10.0

    def compute_lr_factor(self, step: int, progress: float) -> float:
        """Return the learning-rate multiplier at a zero-based `step`, with `progress` in [0, 1) of the budget spent."""
        warmup_factor = (step + 1) / self.warmup_steps
        decay_factor = (1 - progress) / self.decay_fraction if self.decay_fraction else 1
        return min(warmup_factor, decay_factor, 1)


def _orthogonalize(matrices: list[Tensor]) -> list[Tensor]:
    """Move every singular value toward 1 by Newton-Schulz iteration. The matrices' shorter sides must be equal."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    wide_matrices = [matrix.T if len(matrix) > matrix.shape[1] else matrix for matrix in matrices]
    # The iteration runs on the small Gram matrices, as one batch, and multiplies the wide ones only once.
    gram = torch.stack([matrix @ matrix.T for matrix in wide_matrices])
    frobenius_norm = gram.diagonal(0, 1, 2).sum(1).sqrt()[:, None, None] + 1e-7
    identity = torch.eye(gram.shape[1], device=gram.device)
    gram = gram / frobenius_norm**2
    factors = identity / frobenius_norm
    for _ in range(NEWTON_SCHULZ_STEPS):
        polynomial = torch.baddbmm(torch.add(linear * identity, gram, alpha=cubic), gram, gram, alpha=quintic)
        gram = polynomial @ gram @ polynomial
        factors = polynomial @ factors
    return [
        matrix @ factor.T if len(matrix) > matrix.shape[1] else factor @ matrix
        for factor, matrix in zip(factors, matrices, strict=True)
    ]


class Muon(torch.optim.Optimizer):
    """Nesterov momentum with an orthogonalized update. `torch.optim.Muon` accepts no convolution weights."""

    def __init__(self, weights: list[Tensor], learning_rate: float, weight_decay: float, momentum: float) -> None:
        super().__init__(weights, {"lr": learning_rate, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            updates_by_short_side = defaultdict(list)
            for weight in group["params"]:
                if not self.state[weight]:
                    self.state[weight]["velocity"] = torch.zeros_like(weight)
                velocity = self.state[weight]["velocity"].lerp_(weight.grad, 1 - group["momentum"])
                matrix = weight.grad.lerp(velocity, group["momentum"]).reshape(len(weight), -1)
                updates_by_short_side[min(matrix.shape)].append((weight, matrix))
            for pairs in updates_by_short_side.values():
                updates = _orthogonalize([matrix for _, matrix in pairs])
                for (weight, _), update in zip(pairs, updates, strict=True):
                    aspect_gain = max(1, update.shape[0] / update.shape[1]) ** 0.5
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * aspect_gain)


@dataclass(frozen=True, kw_only=True)
class MuonConfig(Hyperparameters):
    """Muon for hidden convolution and linear weights; AdamW, without decay, for prediction layers, biases and norms."""

    muon_learning_rate: float = 0.03
    weight_decay: float = 0.004
    adam_learning_rate: float = 0.002
    momentum: float = 0.92

    def build_optimizers(self, network: nn.Module) -> list[torch.optim.Optimizer]:
        """Return the two optimizers, which together hold each of the network's parameters once."""
        layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        hidden_weights: list[Tensor] = [layer.weight for layer in layers if not isinstance(layer, PredictionConv)]
        hidden_ids = set(map(id, hidden_weights))
        other_parameters = [parameter for parameter in network.parameters() if id(parameter) not in hidden_ids]
        muon = Muon(hidden_weights, self.muon_learning_rate, self.weight_decay, self.momentum)
        adam = torch.optim.AdamW(other_parameters, self.adam_learning_rate, ADAM_BETAS, weight_decay=0.0, fused=True)
        return [muon, adam]
