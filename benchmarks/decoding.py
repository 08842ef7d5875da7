"""Time the decoding of 12-megapixel JPEGs and of 1080p video against the libraries' plain calls, in CPU time."""

import argparse
import io
import itertools
import time
from pathlib import Path

import av
import cv2
import numpy as np
from PIL import Image

from benchmarks.common import list_untuned_images, print_table
from denseface.media.images import read_frame, read_rgb
from denseface.media.video import read_video_frames

IMAGE_COUNT = 6
FRAME_COUNT = 100
ROUND_COUNT = 3


def encode_large_jpeg(image_paths):
    """Tile images to 4000x3000 without enlarging them, so that the JPEG holds as much detail as a photograph."""
    tiles = [cv2.resize(read_rgb(path), (1000, 750), interpolation=cv2.INTER_AREA) for path in image_paths]
    buffer = io.BytesIO()
    Image.fromarray(np.vstack([np.hstack(row) for row in itertools.batched(tiles, 4, strict=True)])).save(
        buffer, "JPEG", quality=92
    )
    return buffer.getvalue()


def measure_cpu_milliseconds(calls, item_count):
    """Return each call's least CPU time for one item. The calls alternate, so that noise affects all alike."""
    seconds = {name: [] for name in calls}
    for _ in range(ROUND_COUNT):
        for name, call in calls.items():
            start_time = time.process_time()
            call()
            seconds[name].append(time.process_time() - start_time)
    return {name: 1000 * min(values) / item_count for name, values in seconds.items()}


def decode_with_pyav(path):
    with av.open(path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        reformatter = av.video.reformatter.VideoReformatter()
        for frame in itertools.islice(container.decode(video=0), FRAME_COUNT):
            reformatter.reformat(frame, format="rgb24").to_ndarray()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with wider and videos")
    args = parser.parse_args()
    paths = list_untuned_images(args.data, 16 * IMAGE_COUNT)
    jpegs = [encode_large_jpeg(batch) for batch in itertools.batched(paths, 16, strict=True)]
    image_calls = {
        "JPEG, denseface, half size": lambda: [read_frame(jpeg, lambda width, height: 2).width for jpeg in jpegs],
        "JPEG, denseface, full size": lambda: [read_frame(jpeg).width for jpeg in jpegs],
        "JPEG, OpenCV": lambda: [cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR).size for jpeg in jpegs],
        "JPEG, Pillow": lambda: [np.asarray(Image.open(io.BytesIO(jpeg))).size for jpeg in jpegs],
    }
    video_path = args.data / "videos/worker-zone-detection.mp4"
    video_calls = {
        "1080p, denseface": lambda: sum(1 for _ in itertools.islice(read_video_frames(video_path), FRAME_COUNT)),
        "1080p, PyAV": lambda: decode_with_pyav(video_path),
    }
    timings = measure_cpu_milliseconds(image_calls, IMAGE_COUNT) | measure_cpu_milliseconds(video_calls, FRAME_COUNT)
    print_table(["Decoder", "CPU ms an image"], timings.items())


if __name__ == "__main__":
    main()
