"""Score `denseface blur` and deface on real footage: clear faces left exposed, and frame area masked needlessly.

SCRFD-2.5G model-labels each frame. Each tool anonymizes a lossless copy of the clip, so its mask is the set of
changed pixels.
"""

import argparse
import itertools
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np

from benchmarks.baselines import BaselineDetector
from denseface.ops import box_ops
from denseface.utils.arrays import Array

REFERENCE_THRESHOLD = 0.2
CLEAR_FACE_SCORE = 0.6
CLEAR_FACE_HEIGHT = 12
FACE_CENTER_MARGIN = -0.15
MIN_CENTER_COVERAGE = 0.9
JUSTIFIED_MARGIN = 0.6  # a mask this close to a reference box is not excess,
JUSTIFIED_FRAME_RADIUS = 3  # in that frame or this many on each side
PIXEL_FORMATS = {"denseface": "yuv420p", "deface": "rgb24"}  # what each tool edits without conversion
DEFACE_LOSSLESS = {"codec": "ffv1", "pixelformat": "bgr0", "quality": None, "macro_block_size": 1}


class Clip(NamedTuple):
    name: str
    file_name: str
    start: int
    stop: int


CLIPS = (
    Clip("classroom", "classroom.mp4", 150, 240),
    Clip("concert", "hamilton_clip.mp4", 540, 1020),
    Clip("store", "store-aisle-detection.mp4", 1500, 1800),
    Clip("street", "vtest.avi", 0, 120),
)


def read_arrays(path: Path, pixel_format: str, start: int = 0, stop: int | None = None) -> Iterator[Array]:
    with av.open(path) as container:
        for frame in itertools.islice(container.decode(video=0), start, stop):
            yield frame.to_ndarray(format=pixel_format)


def write_dithered_copy(source: Path, clip: Clip, pixel_format: str, target: Path) -> None:
    """Copy a clip losslessly, with a one-level checkerboard so that a mask on a flat area changes pixels too."""
    with av.open(source) as container:
        frame_rate = container.streams.video[0].average_rate
    with av.open(target, "w") as container:
        stream = container.add_stream("ffv1", frame_rate)
        stream.codec_context.pix_fmt = "bgr0" if pixel_format == "rgb24" else pixel_format
        for index, array in enumerate(read_arrays(source, pixel_format, clip.start, clip.stop)):
            checkerboard = (np.arange(array.shape[0])[:, None] + np.arange(array.shape[1])) % 2
            dither = checkerboard.astype(np.uint8).reshape(*array.shape[:2], *[1] * (array.ndim - 2))
            frame = av.VideoFrame.from_ndarray(array ^ dither, pixel_format)
            if index == 0:
                stream.codec_context.width, stream.codec_context.height = frame.width, frame.height
            frame.pts, frame.time_base = index, 1 / frame_rate
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def load_references(source: Path, clip: Clip, baseline_directory: Path, cache_path: Path) -> list[Array]:
    """Return (N, 5) boxes with scores for each frame."""
    if not cache_path.exists():
        detector = BaselineDetector("SCRFD-2.5G", baseline_directory, REFERENCE_THRESHOLD, threads=2)
        detections = map(detector, read_arrays(source, "rgb24", clip.start, clip.stop))
        cache_path.write_text(json.dumps([np.c_[faces.boxes, faces.scores].tolist() for faces in detections]))
    return [np.reshape(boxes, (-1, 5)) for boxes in json.loads(cache_path.read_text())]


def generate_masks(original: Path, anonymized: Path, pixel_format: str) -> Iterator[Array]:
    for before, after in zip(read_arrays(original, pixel_format), read_arrays(anonymized, pixel_format), strict=True):
        is_changed = before != after
        is_changed = is_changed.any(axis=2) if pixel_format == "rgb24" else is_changed[: len(before) * 2 // 3]
        yield cv2.morphologyEx(is_changed.view(np.uint8), cv2.MORPH_CLOSE, np.ones((5, 5), np.uint8))


def get_regions(mask: Array, boxes: Array, margin: float) -> list[Array]:
    bounds = np.rint(box_ops.expand_boxes(boxes[:, :4], margin)).clip(0).astype(int)
    return [mask[top:bottom, left:right] for left, top, right, bottom in bounds]


def score_masks(masks: Iterator[Array], references: list[Array]) -> str:
    """Return the table cells: exposed faces, and the mean and maximum excess."""
    coverages = []
    excess_fractions = []
    for index, (mask, boxes) in enumerate(zip(masks, references, strict=True)):
        is_clear = (boxes[:, 4] >= CLEAR_FACE_SCORE) & (box_ops.get_box_wh(boxes[:, :4])[:, 1] >= CLEAR_FACE_HEIGHT)
        coverages += [region.mean() for region in get_regions(mask, boxes[is_clear], FACE_CENTER_MARGIN) if region.size]
        neighbors = references[max(index - JUSTIFIED_FRAME_RADIUS, 0) : index + JUSTIFIED_FRAME_RADIUS + 1]
        for region in get_regions(mask, np.concatenate(neighbors), JUSTIFIED_MARGIN):
            region[:] = 0
        excess_fractions.append(mask.mean())
    exposed_count = sum(coverage < MIN_CENTER_COVERAGE for coverage in coverages)
    return f"{exposed_count} of {len(coverages)} | {np.mean(excess_fractions):.2%} | {max(excess_fractions):.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory that holds videos/")
    parser.add_argument("--peers", type=Path, required=True, help="the directory of the baselines' ONNX files")
    parser.add_argument("--output", type=Path, required=True, help="for the anonymized clips and the reference boxes")
    parser.add_argument("--tools", nargs="+", choices=PIXEL_FORMATS, default=list(PIXEL_FORMATS))
    parser.add_argument("--deface", default="deface", help="the path of deface's command")
    args = parser.parse_args()
    commands = {
        "denseface": [sys.executable, "-m", "denseface", "blur"],
        "deface": [args.deface, "--backend", "onnxrt", "--ffmpeg-config", json.dumps(DEFACE_LOSSLESS)],
    }
    args.output.mkdir(parents=True, exist_ok=True)
    print("| Clip | Tool | Faces exposed | Mean excess | Maximum excess |\n|---|---|---|---|---|")
    for clip, tool in itertools.product(CLIPS, args.tools):
        source = args.data / "videos" / clip.file_name
        references = load_references(
            source, clip, args.peers, args.output / f"{clip.name}.{clip.start}-{clip.stop}.json"
        )
        original = args.output / "original.mkv"
        anonymized = args.output / f"{clip.name}.{tool}.mkv"
        write_dithered_copy(source, clip, PIXEL_FORMATS[tool], original)
        subprocess.run([*commands[tool], original, "-o", anonymized], check=True, capture_output=True)
        cells = score_masks(generate_masks(original, anonymized, PIXEL_FORMATS[tool]), references)
        print(f"| {clip.name} | {tool} | {cells} |", flush=True)
        original.unlink()


if __name__ == "__main__":
    main()
