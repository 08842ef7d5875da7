"""Random access to the frames of images and videos."""

import threading
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from typing import Protocol

from denseface.batch.inputs import InputFile
from denseface.errors import MediaError
from denseface.media.frame import DownscaleLimit, Frame
from denseface.media.images import read_frames

MAX_OPEN_READERS = 2


class FrameReader(Protocol):
    """Random access to the frames of one file. A read after `close` opens the file again. Not thread-safe."""

    def read_frame(self, index: int, get_max_downscale: DownscaleLimit | None = None) -> Frame: ...

    def close(self) -> None: ...


class _ImageReader:
    """Reads the pages or animation frames of an image file. Reading forward continues the open decoder."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._frames: Generator[Frame] | None = None
        self._next_index = 0
        self._get_max_downscale: DownscaleLimit | None = None

    def read_frame(self, index: int, get_max_downscale: DownscaleLimit | None = None) -> Frame:
        self._get_max_downscale = get_max_downscale
        if self._frames is None or index < self._next_index:
            self.close()
            self._frames = read_frames(self._path, self._compute_max_downscale)
        for frame in self._frames:
            if frame.index == index:
                self._next_index = index + 1
                return frame
        self.close()
        raise MediaError(f"{self._path}: has no frame {index}")

    def _compute_max_downscale(self, width: int, height: int) -> float:
        return self._get_max_downscale(width, height) if self._get_max_downscale else 1

    def close(self) -> None:
        if self._frames is not None:
            self._frames.close()
        self._frames = None


class ReaderPool:
    """One reader per file, of which only the most recently used are open. One thread uses the pool at a time."""

    def __init__(self) -> None:
        self._readers: dict[InputFile, FrameReader] = {}  # a closed reader keeps its video's index
        self._open_readers: dict[FrameReader, None] = {}  # in order of use
        self._lock = threading.Lock()

    @contextmanager
    def acquire_reader(self, input_file: InputFile) -> Iterator[FrameReader]:
        with self._lock:
            reader = self._readers[input_file] = self._readers.get(input_file) or _open_reader(input_file)
            self._open_readers[reader] = self._open_readers.pop(reader, None)
            if len(self._open_readers) > MAX_OPEN_READERS:
                self._close_oldest_reader()
            try:
                yield reader
            except BaseException:
                reader.close()
                raise

    def close(self) -> None:
        with self._lock:
            while self._open_readers:
                self._close_oldest_reader()

    def _close_oldest_reader(self) -> None:
        reader = next(iter(self._open_readers))
        del self._open_readers[reader]
        reader.close()


def _open_reader(input_file: InputFile) -> FrameReader:
    if not input_file.is_video:
        return _ImageReader(input_file.path)
    from denseface.media.video_seeking import SeekableVideo

    return SeekableVideo(input_file.path)
