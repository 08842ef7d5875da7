"""Running `denseface review` in the test process, on generated inputs with known masks."""

import argparse
import http.client
import json
import threading
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
from clips import write_clip
from scenes import save_image

from denseface.anonymization.mask_file import MaskFile, build_mask_entry
from denseface.anonymization.plan import MaskPlan, MaskTrack
from denseface.cli import review
from denseface.review.server import open_listener

WIDTH = 320
HEIGHT = 240
FRAME_COUNT = 30
MASK_PATH = Path("out.masks.jsonl")
TIMEOUT_SECONDS = 60


def make_track(track_id, boxes_by_frame, score=0.9, is_suggestion=False, gaps=()):
    boxes = np.array(list(boxes_by_frame.values()), float)
    return MaskTrack(track_id, np.array(list(boxes_by_frame)), boxes, not is_suggestion, score, is_suggestion, gaps)


def get_gray_level(frame_index):
    """Return the level that fills a frame of a generated video, by which a test identifies the frame."""
    return 100 + 5 * frame_index


def register_input(name, tracks, frame_count=1):
    plan = MaskPlan(tuple(tracks), WIDTH, HEIGHT, frame_count)
    MaskFile.resume(MASK_PATH).save_entry(build_mask_entry(name, name, plan))


def add_photo(name, *tracks):
    """Write a light gray photo, and its entry in the mask file."""
    save_image(Path(name), np.full((HEIGHT, WIDTH, 3), 200, np.uint8))
    register_input(name, tracks)


def add_video(name, *tracks):
    """Write a video of gray frames, and its entry in the mask file."""
    levels = map(get_gray_level, range(FRAME_COUNT))
    write_clip(name, [np.full((HEIGHT, WIDTH, 3), level, np.uint8) for level in levels])
    register_input(name, tracks, FRAME_COUNT)


def read_saved_tracks(name):
    return {track.track_id: track for track in MaskFile.read(MASK_PATH).get_entry(name).plan.tracks}


@dataclass(frozen=True)
class HttpResponse:
    status: int
    headers: http.client.HTTPMessage
    content: bytes

    def parse_json(self):
        assert self.status == 200, self.content
        return json.loads(self.content)


@dataclass(frozen=True)
class ReviewClient:
    url: str
    launch_url: str = ""

    def send_request(self, path, method="GET", body=None, headers=None):
        """Send `path` without normalization. Unless it starts with a slash, the token is put before it."""
        address = urlsplit(self.url)
        target = path if path.startswith("/") else address.path + path
        with closing(http.client.HTTPConnection(address.netloc, timeout=TIMEOUT_SECONDS)) as connection:
            connection.request(method, target, None if body is None else json.dumps(body), headers or {})
            response = connection.getresponse()
            return HttpResponse(response.status, response.headers, response.read())

    def send_edit(self, file_index, revision=0, changed=(), deleted=(), **options):
        body = {"revision": revision, "changed": changed, "deleted": deleted, "is_reviewed": False}
        return self.send_request(f"api/files/{file_index}", "PATCH", body, **options)

    def run_export(self):
        """Start an export, and return its final status."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        status = self.send_request("api/export", "POST").parse_json()
        while status["state"] == "running":
            assert time.monotonic() < deadline
            time.sleep(0.02)
            status = self.send_request("api/export").parse_json()
        return status


@contextmanager
def serve_review(*arguments):
    """Serve `denseface review ARGUMENTS -o out` on a thread. Masks are black rectangles without a margin."""
    parser = argparse.ArgumentParser()
    review.add_arguments(parser)
    mask_arguments = ["--style", "solid", "--shape", "rectangle", "--margin", "0"]
    args = parser.parse_args(["-o", "out", "--model", "default", *mask_arguments, *arguments])
    with open_listener(0) as listener:
        server = review.build_server(args, listener)
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        try:
            yield ReviewClient(server.url, server.launch_url)
        finally:
            server.request_shutdown()
            thread.join()
