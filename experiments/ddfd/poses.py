"""Figure 4: roll, pitch and yaw of WIDER FACE's training faces, estimated from their five landmarks."""

import numpy as np
from matplotlib.figure import Figure

from denseface.datasets.formats import read_dataset
from denseface.training.data.poses import estimate_poses
from experiments.bootstrap import bootstrap_mean
from experiments.common import build_parser, print_table, save_figure

LIMITS_DEGREES = (15, 30, 50)


def main() -> None:
    args = build_parser(__doc__, "ddfd").parse_args()
    samples = read_dataset(args.data / "wider")[:: args.every]
    poses = estimate_poses(np.concatenate([sample.landmarks for sample in samples]))
    known_mask = np.isfinite(poses).all(axis=1)
    image_indices = np.repeat(np.arange(len(samples)), [len(sample.boxes) for sample in samples])[known_mask]
    figure = Figure((9, 2.4), layout="constrained")
    rows = []
    for axes, name, angles in zip(figure.subplots(1, 3), ("roll", "pitch", "yaw"), poses[known_mask].T, strict=True):
        axes.hist(angles, np.arange(-92.5, 95, 5), log=True)
        axes.set(xlabel=f"{name}, degrees")
        percentages = (100.0 * (np.abs(angles) > limit) for limit in LIMITS_DEGREES)
        rows.append([name, *(bootstrap_mean(values, image_indices, len(samples)) for values in percentages)])
    save_figure(figure, args.figures / "ddfd-poses.png")
    print_table([f"% of {known_mask.sum()} faces", *(f"over {limit}°" for limit in LIMITS_DEGREES)], rows)


if __name__ == "__main__":
    main()
