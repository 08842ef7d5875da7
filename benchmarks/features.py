"""Every feature through every interface, on a thumbnail, a typical image, a crowd and ten times the pixels."""

import io
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from PIL import Image

import denseface
from benchmarks.common import COMMAND, build_parser, list_untuned_images, print_table, resize_image
from benchmarks.timing import measure_process, time_interleaved
from denseface.datasets.formats import read_dataset
from denseface.media.images import read_rgb
from denseface.training.data.image_cache import load_cached_samples
from denseface.utils.arrays import RgbImage
from tests.scenes import make_scene


def build_images(data_directory: Path) -> dict[str, RgbImage]:
    typical_image = resize_image(read_rgb(list_untuned_images(data_directory, 9)[4]), 1024)
    crowd_faces = ((25 + 50 * (index % 40), 28 + 55 * (index // 40), 24) for index in range(1000))
    return {
        "Thumbnail": resize_image(typical_image, 160),
        "Typical": typical_image,
        "1,000 faces": make_scene(2000, 1400, *crowd_faces)[0],
        "10x the pixels": resize_image(typical_image, 3238),
    }


def time_library(image: RgbImage, path: Path, models: list[str]) -> dict[str, float]:
    """Return the face count, and each call's time in ms. The first of `models` is timed through every interface."""
    detector = denseface.Detector(models[0])
    content = path.read_bytes()
    faces = detector(image)
    fast_calls: dict[str, Callable[[RgbImage], object]] = {
        "detect, array": detector,
        **{f"detect, {model}": denseface.Detector(model) for model in models[1:]},
        "detect, path": lambda _: detector(path),
        "detect, bytes": lambda _: detector(content),
        "detect, PIL": lambda _: detector(Image.open(io.BytesIO(content))),
        "heat_map": detector.heat_map,
        "draw": lambda _: denseface.draw(image, faces),
        "blur": lambda _: denseface.blur(image, faces),
        "crop": lambda _: denseface.crop(image, faces),
        "to_dicts": lambda _: faces.to_dicts(),
    }
    slow_calls = {f"detect, {model}": denseface.Detector(model) for model in ("dcf", "ddfd")}
    times = time_interleaved(fast_calls, [image], 5) | time_interleaved(slow_calls, [image], 1)
    return {"Faces detected": len(faces)} | {name: milliseconds.item() for name, milliseconds in times.items()}


def time_commands(path: Path) -> dict[str, float]:
    """Return each command's time on one image, in ms."""
    times = {}
    for name, options in {"detect": (), "detect --draw": (), "blur": ("-o",), "crop": ("-o",)}.items():
        with tempfile.TemporaryDirectory() as output_directory:
            output_arguments = () if name == "detect" else (*options, output_directory)
            cost = measure_process(*COMMAND, *name.split(), *output_arguments, path)
        times[f"denseface {name}"] = 1000 * cost.total_seconds
    return times


def time_datasets(data_directory: Path, scratch_directory: Path) -> list[list[object]]:
    """Return rows of a job's name and its time in seconds."""
    wider = data_directory / "wider"
    samples = read_dataset(wider)
    val_samples = read_dataset(wider / "wider_face_split/wider_face_val_bbx_gt.txt")
    lines = [f"{sample.name} 0.5 {' '.join(map(str, box))}" for sample in val_samples for box in sample.boxes]
    detections = scratch_directory / "detections.txt"
    detections.write_text("\n".join(lines))
    calls = {
        f"Read WIDER FACE's labels, {len(samples)} images": lambda: read_dataset(wider),
        "Read MAFA's VOC labels": lambda: read_dataset(data_directory / "mafa"),
        "Decode 500 images for training": lambda: load_cached_samples(samples[:500], scratch_directory),
        f"Score {len(lines)} stored detections": lambda: denseface.evaluate("wider", wider, detections=detections),
        "Evaluate `default` on the dev split": lambda: denseface.evaluate("wider", wider, subset="dev"),
    }
    rows: list[list[object]] = []
    for name, call in calls.items():
        start_time = time.perf_counter()
        call()
        rows.append([name, time.perf_counter() - start_time])
    return rows


def main() -> None:
    args = build_parser(__doc__).parse_args()
    columns = {}
    with tempfile.TemporaryDirectory() as directory:
        for name, image in build_images(args.data).items():
            path = Path(directory, "image.jpg")
            Image.fromarray(image).save(path, quality=92)
            columns[name] = time_library(image, path, args.models) | time_commands(path)
        rows = [[row_name, *(column[row_name] for column in columns.values())] for row_name in columns["Typical"]]
        print_table(["ms", *columns], rows)
        print_table(["Job", "Seconds"], time_datasets(args.data, Path(directory)))


if __name__ == "__main__":
    main()
