"""The command as users run it, beside baselines: start-up, a 48-megapixel image, directories and video."""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.baselines import BASELINE_FILES
from benchmarks.common import COMMAND, build_parser, list_untuned_images, print_table, resize_image
from benchmarks.timing import measure_median_costs, measure_process
from denseface.media.images import read_rgb
from denseface.media.video_encoding import ENCODERS
from denseface.ops import box_ops
from denseface.utils.arrays import RgbImage
from tests.scenes import paste_face

OPENCV_SCRIPT = """import sys, cv2
image = cv2.imread(sys.argv[2])
print(cv2.FaceDetectorYN.create(sys.argv[1], "", image.shape[1::-1]).detect(image)[1] is not None, flush=True)"""
START_UP_ROUND_COUNT = 51
# x, y and height in pixels
PASTED_FACES = (
    (900, 700, 25),
    (3100, 2500, 50),
    (7300, 900, 100),
    (1500, 4500, 200),
    (6500, 4800, 400),
    (5000, 2000, 800),
)
VIDEO_FRAME_COUNTS = (120, 600)

type Command = Sequence[object]


def save_jpeg(path: Path, image: RgbImage) -> Path:
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(image).save(path, quality=92)
    return path


def compare_commands(
    title: str, commands: Mapping[str, Command], round_count: int, cost_name: str = "total_seconds"
) -> None:
    """Print each command's median cost, and its ratio to the first command's."""
    costs = measure_median_costs(commands, round_count)
    seconds = [getattr(cost, cost_name) for cost in costs.values()]
    rows = [
        [name, f"{command_seconds:.3f}", f"{command_seconds / seconds[0]:.2f}", round(cost.peak_megabytes)]
        for (name, cost), command_seconds in zip(costs.items(), seconds, strict=True)
    ]
    print_table([title, "Seconds", "Ratio", "Peak MB"], rows)


def build_commands(args: argparse.Namespace, *arguments: object) -> dict[str, Command]:
    """Return the command for each model, and that of the reference installation if there is one."""
    commands = {f"denseface, {model}": (*COMMAND, *arguments, "--model", model) for model in args.models}
    if args.reference:
        commands["Reference installation"] = (args.reference, *arguments)
    return commands


def build_yunet_command(args: argparse.Namespace, scale: float, *paths: Path) -> Command:
    return sys.executable, "-m", "benchmarks.yunet_loop", args.peers, scale, *paths


def time_start_up(args: argparse.Namespace, directory: Path) -> None:
    image = read_rgb(list_untuned_images(args.data, 9)[4])
    for side in (640, 1024):
        path = save_jpeg(directory / "image.jpg", resize_image(image, side))
        commands = build_commands(args, "detect", path)
        commands["OpenCV script"] = (sys.executable, "-c", OPENCV_SCRIPT, args.peers / BASELINE_FILES["YuNet-n"], path)
        compare_commands(f"To the first result, {side} px", commands, START_UP_ROUND_COUNT, "first_line_seconds")


def time_large_image(args: argparse.Namespace, directory: Path) -> None:
    """Six faces pasted on an enlarged image of a house."""
    background_path = sorted((args.data / "backgrounds/houses").rglob("*frontal.jpg"))[3]
    image = np.array(Image.open(background_path).convert("RGB").resize((8000, 6000)))
    gt_boxes = np.array([paste_face(image, *face) for face in PASTED_FACES])
    path = save_jpeg(directory / "large.jpg", image)
    commands = build_commands(args, "detect", path)
    for name, command in commands.items():
        faces = json.loads(subprocess.check_output(command))["faces"]
        ious = box_ops.compute_pairwise_iou(gt_boxes, np.reshape([face["box"] for face in faces], (-1, 4)))
        matched_count = (ious.max(axis=1, initial=0) > 0.5).sum()
        print(f"{name}: {len(faces)} detections, on {matched_count} of the {len(gt_boxes)} faces")
    commands["YuNet-n at full size"] = build_yunet_command(args, 1, path)
    compare_commands("48 megapixels", commands, 3)


def time_camera_directory(args: argparse.Namespace, directory: Path) -> None:
    """Both detect faces from 24 px, at half size. Noise gives the files the size of a camera's."""
    noise = np.random.default_rng(0).integers(-4, 5, (3000, 4000, 1))
    for source in list_untuned_images(args.data, 12):
        image = np.array(Image.fromarray(read_rgb(source)).resize((4000, 3000), Image.Resampling.BILINEAR))
        path = save_jpeg(directory / source.name, (image + noise).clip(0, 255).astype(np.uint8))
        for copy_index in range(4):
            path.with_stem(f"{path.stem}-{copy_index}").hardlink_to(path)
    paths = sorted(directory.iterdir())
    commands = build_commands(args, "detect", directory)
    commands["imread and YuNet-n"] = build_yunet_command(args, 0.5, *paths)
    compare_commands(f"{len(paths)} JPEGs of 12 megapixels", commands, 3)


def time_many_files(args: argparse.Namespace, directory: Path) -> None:
    source_paths = list_untuned_images(args.data, 50)
    thumbnails = [save_jpeg(directory / path.name, resize_image(read_rgb(path), 240)) for path in source_paths]
    rows = []
    for file_count in (100, 1000, 10_000):
        input_directory = directory / str(file_count)
        input_directory.mkdir()
        for index in range(file_count):
            (input_directory / f"{index}.jpg").hardlink_to(thumbnails[index % len(thumbnails)])
        cost = measure_process(*COMMAND, "detect", input_directory)
        rows.append([file_count, f"{cost.total_seconds:.2f}", round(cost.peak_megabytes)])
    print_table(["Thumbnails", "Seconds", "Peak MB"], rows)


def copy_first_frames(source: Path, target: Path, frame_count: int) -> Path:
    """Copy the first `frame_count` video packets without encoding them again."""
    with av.open(source) as reader, av.open(target, "w") as writer:
        stream = writer.add_stream_from_template(reader.streams.video[0])
        for packet in itertools.islice(reader.demux(video=0), frame_count):
            packet.stream = stream
            writer.mux(packet)
    return target


def time_video(args: argparse.Namespace, directory: Path) -> None:
    """Real 1080p footage. deface gets the same encoder settings."""
    output_path = directory / "output.mp4"
    for frame_count in VIDEO_FRAME_COUNTS:
        clip = copy_first_frames(args.data / "videos/classroom.mp4", directory / "clip.mp4", frame_count)
        commands = build_commands(args, "blur", clip, "-o", output_path)
        is_short = frame_count == VIDEO_FRAME_COUNTS[0]
        if args.deface and is_short:
            encoder, options = ENCODERS["h264"]
            parameters = ["-crf", options["crf"], "-preset", options["preset"]]
            config = json.dumps({"codec": encoder, "quality": None, "macro_block_size": 1, "output_params": parameters})
            commands["deface"] = (
                args.deface,
                clip,
                "-o",
                output_path,
                "--ffmpeg-config",
                config,
                "--backend",
                "onnxrt",
            )
        compare_commands(f"Blurring {frame_count} frames of 1080p", commands, 1)


CASES = {
    "start-up": time_start_up,
    "large-image": time_large_image,
    "camera-directory": time_camera_directory,
    "many-files": time_many_files,
    "video": time_video,
}


def main() -> None:
    parser = build_parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--deface", help="the path of deface's command")
    parser.add_argument("--reference", help="the path of another version's denseface command")
    args = parser.parse_args()
    for name in args.cases:
        with tempfile.TemporaryDirectory() as directory:
            CASES[name](args, Path(directory))


if __name__ == "__main__":
    main()
