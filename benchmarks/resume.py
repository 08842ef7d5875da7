"""The time of `--resume` over unchanged files, and after one change, beside the first run."""

import argparse
import os
import tempfile
from pathlib import Path

from PIL import Image

from benchmarks.common import COMMAND, list_untuned_images, print_table, resize_image
from benchmarks.timing import measure_process
from denseface.batch.state import STATE_DIRECTORY_VARIABLE
from denseface.media.images import read_rgb

SOURCE_COUNT = 50
FILES_PER_DIRECTORY = 100
OUTPUT_NAMES = {"detect": "faces.jsonl", "crop": "crops", "blur": "blurred", "heatmap": "heatmaps"}


def create_library(data_directory: Path, root: Path, file_count: int, longest_side: int) -> None:
    """Write `file_count` JPEGs under `root/library`, as hard links to `SOURCE_COUNT` real images."""
    sources = []
    for path in list_untuned_images(data_directory, SOURCE_COUNT):
        sources.append(root / path.name)
        Image.fromarray(resize_image(read_rgb(path), longest_side)).save(sources[-1], quality=92)
    for index in range(file_count):
        path = root / f"library/{index // FILES_PER_DIRECTORY}/{index}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.hardlink_to(sources[index % SOURCE_COUNT])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with wider")
    parser.add_argument("--commands", nargs="+", choices=OUTPUT_NAMES, default=["detect"])
    parser.add_argument("--file-count", type=int, default=10_000)
    parser.add_argument("--longest-side", type=int, default=640, help="of the images, in pixels")
    args = parser.parse_args()
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        os.environ[STATE_DIRECTORY_VARIABLE] = str(root / "state")
        create_library(args.data, root, args.file_count, args.longest_side)
        for name in args.commands:
            command = (*COMMAND, name, root / "library", "-o", root / OUTPUT_NAMES[name], "--resume")
            first_seconds = measure_process(*command).total_seconds
            unchanged_seconds = measure_process(*command).total_seconds
            (root / f"library/{name}.jpg").write_bytes((root / "library/0/0.jpg").read_bytes())
            changed_seconds = measure_process(*command).total_seconds
            times = [f"{seconds:.2f}" for seconds in (first_seconds, unchanged_seconds, changed_seconds)]
            rows.append([name, *times, f"{unchanged_seconds / first_seconds:.1%}"])
    title = f"{args.file_count} JPEGs of {args.longest_side} px"
    print_table([title, "First run (s)", "Unchanged (s)", "One file added (s)", "Unchanged / first"], rows)


if __name__ == "__main__":
    main()
