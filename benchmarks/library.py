"""The library's batch, video and tracking calls, each beside the plain loop that it replaces."""

import itertools
import math
from collections import deque
from collections.abc import Iterable
from pathlib import Path

import cv2
import numpy as np

from benchmarks.common import build_parser, list_untuned_images, print_table, resize_image
from benchmarks.timing import time_interleaved
from denseface import Detector, Faces, Tracker
from denseface.media.images import read_rgb
from denseface.media.video import read_video_frames
from denseface.utils.threads import count_available_cores

BATCH_SIZES = {160: 400, 640: 80, 3200: 6}  # image count by longest side
VIDEO_PIXEL_COUNT = 40_000_000  # of the frames that are timed in each video


def time_batches(model: str, data_directory: Path) -> None:
    originals = [read_rgb(path) for path in list_untuned_images(data_directory, 40)]
    single_threaded = Detector(model, threads=1)
    multi_threaded = Detector(model)
    bgr_detector = Detector(model, threads=1, channel_order="bgr")
    calls = {
        "Loop": lambda batch: list(map(single_threaded, batch["rgb"])),
        "Loop, BGR": lambda batch: list(map(bgr_detector, batch["bgr"])),
        "detect_batch": lambda batch: multi_threaded.detect_batch(batch["rgb"]),
    }
    rows = []
    for side, image_count in BATCH_SIZES.items():
        images = [resize_image(image, side) for image in itertools.islice(itertools.cycle(originals), image_count)]
        batch = {"rgb": images, "bgr": [np.ascontiguousarray(image[..., ::-1]) for image in images]}
        times = {name: time.item() / image_count for name, time in time_interleaved(calls, [batch], 7).items()}
        speedup = times["Loop"] / times["detect_batch"]
        rows.append([f"{side} px", *(f"{time:.2f}" for time in times.values()), f"{speedup:.2f}x"])
    print_table(["ms per image", *calls, f"Speed-up on {count_available_cores()} cores"], rows)


def time_video(model: str, path: Path) -> list[object]:
    first_frame = next(read_video_frames(path))
    frame_count = math.ceil(VIDEO_PIXEL_COUNT / (first_frame.width * first_frame.height))
    single_threaded = Detector(model, threads=1)
    multi_threaded = Detector(model)

    def consume(results: Iterable[object]) -> None:
        deque(itertools.islice(results, frame_count), maxlen=0)

    calls = {
        "loop": lambda path: consume(single_threaded(frame.image) for frame in read_video_frames(path)),
        "one thread": lambda path: consume(single_threaded.frames(path)),
        "default threads": lambda path: consume(multi_threaded.frames(path)),
    }
    times = {name: time.item() / frame_count for name, time in time_interleaved(calls, [path], 3).items()}
    label = f"{path.name}, {first_frame.width}x{first_frame.height}"
    return [label, *(f"{time:.2f} ({time / times['loop']:.2f}x)" for time in times.values())]


def time_tracker(face_count: int, frame_count: int = 50) -> list[object]:
    corners = np.stack(np.divmod(np.arange(face_count), 40), axis=1) * 50.0
    boxes = np.hstack([corners, corners + 30])

    def track_faces(boxes: np.ndarray) -> None:
        tracker = Tracker()
        for index in range(frame_count):
            tracker.update(Faces(boxes + index, np.ones(face_count)), index / 30)

    return [face_count, f"{time_interleaved({'update': track_faces}, [boxes], 3)['update'].item() / frame_count:.2f}"]


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--videos", nargs="*", type=Path, help="default: two files in the data's videos directory")
    args = parser.parse_args()
    videos = sorted((args.data / "videos").iterdir())[:2] if args.videos is None else args.videos
    cv2.setNumThreads(1)  # so that the loops use exactly one thread
    for model in args.models:
        print(f"Model: {model}\n")
        time_batches(model, args.data)
        header = ["ms per frame", "Decode and detect", "frames, one thread", "frames, default threads"]
        print_table(header, [time_video(model, path) for path in videos])
    print_table(["Faces", "Tracker.update, ms"], [time_tracker(face_count) for face_count in (1, 10, 1000)])


if __name__ == "__main__":
    main()
