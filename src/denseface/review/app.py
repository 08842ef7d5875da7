"""The routes of the review server. A request names an input by its index, never by a path."""

import json
import threading
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate
from pathlib import Path

import numpy as np
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from denseface.anonymization import mask_format
from denseface.anonymization.planning import DEFAULT_FRAME_SECONDS, MaskPlanner
from denseface.errors import DensefaceError, MaskFileError
from denseface.media.images import read_page_durations
from denseface.render.blur import CELLS_PER_AXIS
from denseface.review.detection import detect_entry
from denseface.review.export import CancelledError, ExportConfig, Exporter
from denseface.review.frames import FrameService
from denseface.review.project import MIN_GAP_FRAMES, WEAK_SCORE, ConflictError, ReviewProject
from denseface.utils.text import escape_unprintable

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_FRAME_SIZE = 7680


def _build_json_response(content: object) -> Response:
    # Unlike JSONResponse, this escapes the undecodable bytes of a file name.
    return Response(json.dumps(content, separators=(",", ":")), media_type="application/json")


def _build_error_response(_request: Request, error: Exception) -> Response:
    if isinstance(error, ConflictError | MaskFileError):
        status_code = 409
    else:
        status_code = 500 if isinstance(error, DensefaceError) else 400
    return PlainTextResponse(escape_unprintable(str(error)), status_code)


class ReviewApi:
    """The request handlers. Starlette runs the synchronous ones on its thread pool."""

    def __init__(self, project: ReviewProject, planner: MaskPlanner, export_config: ExportConfig) -> None:
        self._project = project
        self._planner = planner
        self._exporter = Exporter(project, export_config)
        self._frames = FrameService()
        self._close_event = threading.Event()

    def create_app(self, token: str) -> Starlette:
        """Return the application, with all routes under /`token`/."""
        routes = [
            Route("/api/project", self._get_project),
            Route("/api/files/{index:int}", self._get_file),
            Route("/api/files/{index:int}", self._patch_file, methods=["PATCH"]),
            Route("/api/files/{index:int}/detection", self._post_detection, methods=["POST"]),
            Route("/api/files/{index:int}/frames/{frame:int}", self._get_frame),
            Route("/api/files/{index:int}/thumbnails/{frame:int}", self._get_thumbnail),
            Route("/api/export", self._handle_export, methods=["GET", "POST", "DELETE"]),
            Mount("/", StaticFiles(directory=STATIC_DIRECTORY, html=True)),
        ]
        handlers = dict.fromkeys((DensefaceError, ValueError), _build_error_response)
        return Starlette(routes=[Mount(f"/{token}", routes=routes)], exception_handlers=handlers)

    def close(self) -> None:
        """Stop any export or detection, and close the open files."""
        self._close_event.set()
        self._exporter.cancel_export()
        self._frames.close()

    def _parse_file_index(self, request: Request) -> int:
        index: int = request.path_params["index"]
        if index >= len(self._project.input_files):
            raise HTTPException(404, f"index must be < {len(self._project.input_files)}, got {index}")
        return index

    def _parse_frame_index(self, request: Request) -> int:
        frame_count = self._project.get_entry(self._parse_file_index(request)).plan.frame_count
        return mask_format.parse_integer("frame", request.path_params["frame"], 0, frame_count - 1)

    def _get_project(self, _request: Request) -> Response:
        config = self._exporter.config
        mask = config.render.mask
        content = {
            "files": list(map(self._project.summarize_file, range(len(self._project.input_files)))),
            "mask": asdict(mask) | {"scale": mask.scale, "grid_size": CELLS_PER_AXIS.get(mask.style)},
            "weak_score": WEAK_SCORE,
            "min_gap_frames": MIN_GAP_FRAMES,
            "output": str(config.output),
            "mask_file": str(self._project.mask_file.path),
            "is_exporting": self._exporter.describe_status()["state"] == "running",
        }
        return _build_json_response(content)

    def _get_file(self, request: Request) -> Response:
        index = self._parse_file_index(request)
        input_file = self._project.input_files[index]
        description = self._project.describe_file(index)
        frame_times: Sequence[float] = [0]
        keyframe_indices: Sequence[int] = []
        has_timing = input_file.is_video
        if input_file.is_video:
            frame_times, keyframe_indices = self._frames.read_video_index(input_file)
        elif description["frame_count"] > 1:
            durations = read_page_durations(input_file.path)
            has_timing = any(durations)
            frame_times = [0, *accumulate(duration or DEFAULT_FRAME_SECONDS for duration in durations[:-1])]
        timing = {"frame_times": frame_times, "keyframe_indices": keyframe_indices, "has_timing": has_timing}
        return _build_json_response(description | timing)

    async def _patch_file(self, request: Request) -> Response:
        index = self._parse_file_index(request)
        return _build_json_response(await run_in_threadpool(self._project.apply_edit, index, await request.json()))

    def _post_detection(self, request: Request) -> Response:
        def raise_if_closed(_frame_index: int) -> None:
            if self._close_event.is_set():
                raise CancelledError("the server is shutting down")

        index = self._parse_file_index(request)
        # An input that has usable masks keeps them, so a stale tab cannot discard edits.
        if self._project.get_failure(index):
            input_file = self._project.input_files[index]
            entry = detect_entry(self._planner, input_file, self._exporter.config.worker_count, raise_if_closed)
            if self._project.get_failure(index):
                self._project.set_entry(index, entry)
        return _build_json_response(self._project.summarize_file(index))

    def _get_frame(self, request: Request) -> Response:
        input_file = self._project.input_files[self._parse_file_index(request)]
        size = mask_format.parse_integer(
            "size", int(request.query_params.get("size", MAX_FRAME_SIZE)), 1, MAX_FRAME_SIZE
        )
        frame = self._frames.encode_frame(input_file, self._parse_frame_index(request), size)
        headers = {"Frame-Width": str(frame.width), "Frame-Height": str(frame.height)}
        return Response(frame.content, headers=headers, media_type="image/jpeg")

    def _get_thumbnail(self, request: Request) -> Response:
        input_file = self._project.input_files[self._parse_file_index(request)]
        box = None
        if text := request.query_params.get("box"):
            box = np.array(mask_format.parse_box(list(map(float, text.split(","))), min_size=0))
        content = self._frames.encode_thumbnail(input_file, self._parse_frame_index(request), box)
        return Response(content, media_type="image/jpeg")

    def _handle_export(self, request: Request) -> Response:
        if request.method == "POST":
            self._exporter.start_export()
        elif request.method == "DELETE":
            self._exporter.cancel_export()
        return _build_json_response(self._exporter.describe_status())
