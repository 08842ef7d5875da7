"""The time of each label export beside plain JSON Lines, and of reading it back, on small and large inputs."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from benchmarks.common import COMMAND, print_table
from benchmarks.resume import create_library
from benchmarks.timing import measure_process
from denseface.batch.state import STATE_DIRECTORY_VARIABLE
from denseface.datasets.formats import read_dataset

OUTPUT_NAMES = {"jsonl": "faces.jsonl", "coco": "faces.json", "yolo": "dataset", "xmp": None}


def measure_formats(root: Path) -> list[list[str]]:
    """Return a table row for each format: the seconds to export `root/library`, to resume, and to read the labels."""
    rows = []
    for result_format, output_name in OUTPUT_NAMES.items():
        output_options = ("-o", root / output_name) if output_name else ()
        command = (*COMMAND, "detect", root / "library", "--format", result_format, *output_options, "--resume")
        seconds = [measure_process(*command).total_seconds for _ in range(2)]
        cells = [f"{value:.2f}" for value in seconds]
        if result_format != "jsonl":
            start_time = time.perf_counter()
            read_dataset(root / (output_name or "library"))
            cells.append(f"{time.perf_counter() - start_time:.3f}")
        rows.append([result_format, *cells, ""][:4])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with wider")
    parser.add_argument("--file-counts", type=int, nargs="+", default=[5, 1000])
    parser.add_argument("--longest-side", type=int, default=640, help="of the images, in pixels")
    args = parser.parse_args()
    for file_count in args.file_counts:
        with tempfile.TemporaryDirectory() as directory:
            root = Path(directory)
            os.environ[STATE_DIRECTORY_VARIABLE] = str(root / "state")
            create_library(args.data, root, file_count, args.longest_side)
            title = f"{file_count} JPEGs of {args.longest_side} px"
            print_table([title, "Export (s)", "Unchanged --resume (s)", "Read back (s)"], measure_formats(root))


if __name__ == "__main__":
    main()
