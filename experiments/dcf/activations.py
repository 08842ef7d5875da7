"""Figure 7 (c): the accuracy of ReLU and of sigmoid features, native and resized, after equal training."""

from functools import partial

import torch
from torch import Tensor, nn

from denseface.training.data.dcf_patches import generate_batch
from denseface.training.data.loader import BatchLoader
from denseface.training.data.windows import WindowSampler
from denseface.training.loop import Budget, Stage, StageConfig, fit
from denseface.training.networks.dcf import DcfNetwork
from denseface.training.networks.layers import ConvBnRelu
from denseface.training.recipes.dcf import MUON, SCANNER_SAMPLING, compute_losses
from experiments.common import build_parser, print_table
from experiments.dcf.patches import FEATURE_SCALES, WINDOW_COUNT, DevWindows, predict_patches
from experiments.training_runs import load_dev_faces, load_training_faces


class ConvBnSigmoid(nn.Module):
    """`block` with a sigmoid in place of its ReLU. Batch normalization makes input scaling unnecessary."""

    def __init__(self, block: ConvBnRelu) -> None:
        super().__init__()
        self.conv = block.conv
        self.norm = block.norm

    def forward(self, inputs: Tensor) -> Tensor:
        return self.norm(self.conv(inputs.float())).sigmoid()


def build_network(activation: str) -> DcfNetwork:
    """Return Table 1's network with the "relu" or "sigmoid" `activation`, from fixed initial weights."""
    torch.manual_seed(0)
    network = DcfNetwork()
    if activation == "sigmoid":
        network.conv1 = ConvBnSigmoid(network.conv1)
        network.conv2 = ConvBnSigmoid(network.conv2)
    return network


def main() -> None:
    parser = build_parser(__doc__, "dcf")
    parser.add_argument("--steps", type=int, default=9_000, help="by default as many as the bundled scanner's")
    args = parser.parse_args()
    torch.set_num_threads(1)
    # Both networks train on 32 px faces only, as in the paper.
    loader = BatchLoader(partial(generate_batch, WindowSampler(load_training_faces(args), SCANNER_SAMPLING)))
    windows = DevWindows(load_dev_faces(args), WINDOW_COUNT // args.every)
    run_directory = args.runs / f"dcf-activations-{args.steps}"
    run_directory.mkdir(parents=True, exist_ok=True)
    networks = {activation: build_network(activation) for activation in ("relu", "sigmoid")}
    for activation, network in networks.items():
        stage = Stage(activation, network, loader, compute_losses, MUON.build_optimizers)
        fit(stage, StageConfig(run_directory, Budget(steps=args.steps)))
    rows = []
    for scale in FEATURE_SCALES:
        patches = windows.extract_patches(scale)
        relu, sigmoid = (
            windows.estimate_percentage(predict_patches(network, patches).is_face == windows.is_face)
            for network in networks.values()
        )
        rows.append([f"{32 * scale:g} px", relu, sigmoid, sigmoid - relu])
    print_table(["Accuracy, %, with features resized from", "ReLU", "Sigmoid", "Change"], rows)


if __name__ == "__main__":
    main()
