"""Latency and memory of `denseface review` on a 10-minute 1080p video and on 2,000 photos, in headless Chromium."""

import argparse
import itertools
import math
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import av
import numpy as np
from playwright.sync_api import Browser, Page

from benchmarks.browser import launch_chromium
from benchmarks.common import print_table
from denseface.anonymization.mask_file import MaskFile, build_mask_entry
from denseface.anonymization.plan import MaskPlan
from denseface.anonymization.planning import MaskPlanner
from denseface.media.video_seeking import SeekableVideo

VIDEO_SECONDS = 600
MIN_SEGMENT_FRAMES = 200
PLAYBACK_SECONDS = 4
# Resolves to the milliseconds from an input event until the page has drawn its result and saved any edit.
TIME_EVENT_SCRIPT = """async (input) => {
    const startTime = performance.now();
    if (input.key) {
        document.body.dispatchEvent(new KeyboardEvent("keydown", {key: input.key, bubbles: true}));
    } else {
        const ruler = document.getElementById("ruler");
        const {left, width} = ruler.getBoundingClientRect();
        const options = {clientX: left + input.fraction * width, pointerId: 1, bubbles: true};
        for (const type of ["pointerdown", "pointerup"]) ruler.dispatchEvent(new PointerEvent(type, options));
    }
    do await new Promise(requestAnimationFrame);
    while (!document.querySelector("body:has(#save-status[data-tone=reviewed]) main[data-status=ready]"));
    return performance.now() - startTime;
}"""


def copy_segment(source: Path, target: Path, min_seconds: float) -> None:
    """Repeat the first whole groups of pictures of `source`, by stream copy, to at least `min_seconds`."""
    with av.open(source) as container, av.open(target, "w") as output:
        stream = container.streams.video[0]
        output_stream = output.add_stream_from_template(stream)
        packets: list[av.Packet] = []
        for packet in container.demux(stream):
            if not packet.size or (packet.is_keyframe and len(packets) >= MIN_SEGMENT_FRAMES):
                break
            packets.append(packet)
        duration = sum(packet.duration for packet in packets)
        repeat_count = max(math.ceil(min_seconds / (duration * stream.time_base)), 1)
        for repeat_index, packet in itertools.product(range(repeat_count), packets):
            copy = av.Packet(bytes(packet))
            copy.pts = packet.pts + repeat_index * duration
            copy.dts = packet.dts + repeat_index * duration
            copy.duration = packet.duration
            copy.time_base = packet.time_base
            copy.is_keyframe = packet.is_keyframe
            copy.stream = output_stream
            output.mux(copy)


def repeat_plan(plan: MaskPlan, frame_count: int) -> MaskPlan:
    """Return the plan of a video of `frame_count` frames that repeats the video of `plan`."""
    offsets = range(0, frame_count, plan.frame_count)
    tracks = [
        replace(
            track,
            track_id=track_id,
            frame_indices=track.frame_indices + offset,
            gaps=tuple((first + offset, last + offset) for first, last in track.gaps),
        )
        for track_id, (offset, track) in enumerate(itertools.product(offsets, plan.tracks), 1)
    ]
    return replace(plan, tracks=tuple(tracks), frame_count=frame_count, shot_starts=tuple(offsets[1:]))


def time_keyframe_decode(container: av.container.InputContainer, seconds: float) -> float:
    """Return the milliseconds that PyAV alone takes to seek to the last keyframe and decode up to `seconds`."""
    stream = container.streams.video[0]
    timestamp = round(seconds / stream.time_base)
    start_time = time.perf_counter()
    container.seek(timestamp, stream=stream)
    next(frame for frame in container.decode(stream) if frame.pts >= timestamp)
    return 1000 * (time.perf_counter() - start_time)


def read_pss_megabytes(process_id: int) -> float:
    """Return a process's proportional set size, in which shared pages are divided among their processes."""
    text = Path(f"/proc/{process_id}/smaps_rollup").read_text()
    return sum(map(int, re.findall(r"^Pss: +(\d+)", text, re.MULTILINE))) / 1024


@dataclass
class Session:
    """A running command and its page, with the rows measured so far."""

    browser: Browser
    page: Page
    server_process_id: int
    latency_rows: list[tuple[object, ...]]
    memory_rows: list[tuple[object, ...]]

    def record_latency(self, action: str, milliseconds: list[float]) -> None:
        self.latency_rows.append((action, len(milliseconds), float(np.median(milliseconds)), max(milliseconds)))

    def time_key(self, action: str, key: str, count: int) -> None:
        self.record_latency(action, [self.page.evaluate(TIME_EVENT_SCRIPT, {"key": key}) for _ in range(count)])

    def record_memory(self, stage: str) -> None:
        processes = self.browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
        browser_megabytes = sum(read_pss_megabytes(process["id"]) for process in processes)
        self.memory_rows.append((stage, round(read_pss_megabytes(self.server_process_id)), round(browser_megabytes)))

    def get_frame_index(self) -> int:
        return int(self.page.get_attribute("canvas", "data-frame") or 0)


@contextmanager
def open_session(input_path: Path) -> Iterator[Session]:
    """Run the command on `input_path` and open its page. Print the session's tables at the end."""
    arguments = ["review", input_path, "-o", input_path.with_name("out"), "--no-browser", "--model", "default"]
    command = [sys.executable, "-m", "denseface", *arguments]
    start_time = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            startup_milliseconds = 1000 * (time.perf_counter() - start_time)
            with launch_chromium() as browser:
                session = Session(
                    browser, browser.new_page(viewport={"width": 1440, "height": 900}), process.pid, [], []
                )
                session.record_latency("Start the command", [startup_milliseconds])
                session.page.goto(url)
                session.page.wait_for_function("() => document.querySelector('main[data-status=ready]')")
                session.record_latency("Load the page and first frame", [session.page.evaluate("performance.now()")])
                session.record_memory("Opening")
                yield session
        finally:
            process.send_signal(signal.SIGINT)
    print_table(("Action", "Count", "Median ms", "Maximum ms"), session.latency_rows)
    print_table(("After", "Server MB", "Browser MB"), session.memory_rows)


def measure_video(source: Path, directory: Path, seek_count: int) -> None:
    segment_path = directory / "segment.mp4"
    video_path = directory / "long.mp4"
    copy_segment(source, segment_path, 0)
    copy_segment(source, video_path, VIDEO_SECONDS)
    with SeekableVideo(video_path) as video:
        frame_times = video.frame_times
    plan = repeat_plan(MaskPlanner("default").plan_masks(segment_path, workers=2), len(frame_times))
    MaskFile.create(directory / "out.masks.jsonl").save_entry(build_mask_entry(str(video_path), video_path, plan))
    print(f"Video: {plan.frame_count} frames, {len(video.keyframe_indices)} keyframes, {len(plan.tracks)} tracks\n")

    with open_session(video_path) as session, av.open(video_path) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        session.page.wait_for_load_state("networkidle")
        seek_milliseconds = []
        decode_milliseconds = []
        for fraction in np.random.default_rng(0).uniform(0.01, 0.95, seek_count):
            seek_milliseconds.append(session.page.evaluate(TIME_EVENT_SCRIPT, {"fraction": fraction}))
            decode_milliseconds.append(time_keyframe_decode(container, frame_times[session.get_frame_index()]))
            if len(seek_milliseconds) in (seek_count // 2, seek_count):
                session.record_memory(f"{len(seek_milliseconds)} seeks")
        session.record_latency("Seek to a random frame", seek_milliseconds)
        session.record_latency("PyAV alone, from the last keyframe", decode_milliseconds)
        session.time_key("Step forward", "ArrowRight", 30)
        session.time_key("Step back", "ArrowLeft", 60)
        session.page.evaluate(TIME_EVENT_SCRIPT, {"key": "ArrowDown"})
        session.time_key("Edit and save", "h", 10)
        first_index = session.get_frame_index()
        session.page.keyboard.press("Space")
        session.page.wait_for_timeout(1000 * PLAYBACK_SECONDS)
        played_seconds = frame_times[session.get_frame_index()] - frame_times[first_index]
        session.page.keyboard.press("Space")
        session.record_memory("Steps and playback")
    print(f"Playback ran at {played_seconds / PLAYBACK_SECONDS:.2f} times real time\n")


def measure_photos(source: Path, directory: Path, photo_count: int) -> None:
    photo_directory = directory / "photos"
    photo_directory.mkdir()
    for path in sorted(source.rglob("*.jpg"))[:photo_count]:
        (photo_directory / path.name).symlink_to(path.absolute())
    print(f"Photos: {photo_count} of WIDER FACE. Starting the command includes detection.\n")
    with open_session(photo_directory) as session:
        step_count = photo_count // 20
        for round_number in (1, 2):
            session.time_key("Open the next photo", "j", step_count)
            session.record_memory(f"{round_number * step_count} photos")
        session.page.keyboard.press("ArrowDown")
        session.time_key("Edit and save", "h", 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the directory with videos/classroom.mp4 and wider")
    parser.add_argument("--part", choices=("video", "photos"), help="run only this part")
    parser.add_argument("--seek-count", type=int, default=20)
    parser.add_argument("--photo-count", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        if args.part != "photos":
            measure_video(args.data / "videos/classroom.mp4", Path(directory), args.seek_count)
        if args.part != "video":
            measure_photos(args.data / "wider/WIDER_val/images", Path(directory), args.photo_count)


if __name__ == "__main__":
    main()
