"""A mask plan bound to the content of the input that it was made for."""

import hashlib
import os
from dataclasses import dataclass

from denseface.anonymization.plan import MaskPlan
from denseface.errors import MediaError


def compute_digest(name: str, path: str | os.PathLike[str]) -> tuple[int, str]:
    """Return the size in bytes and the hexadecimal SHA-256 of a file. Raises `MediaError` that names it `name`."""
    try:
        with open(path, "rb") as file:
            return os.fstat(file.fileno()).st_size, hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        raise MediaError(f"{name}: {error.strerror}") from error


@dataclass(frozen=True)
class MaskEntry:
    """All that a mask file holds about one input.

    Attributes:
        name: The input's path as it was typed.
        size_bytes: The input's size.
        sha256: The input's digest, in lowercase hexadecimal.
        plan: The input's tracks.
        is_reviewed: Whether the input was marked as reviewed in the review page.
    """

    name: str
    size_bytes: int
    sha256: str
    plan: MaskPlan
    is_reviewed: bool = False

    def matches_input(self, path: str | os.PathLike[str]) -> bool:
        """Return whether the file at `path` has the recorded size and digest."""
        return compute_digest(self.name, path) == (self.size_bytes, self.sha256)

    def verify_input(self, path: str | os.PathLike[str]) -> None:
        """Raise `MediaError` unless the file at `path` has the recorded size and digest."""
        if not self.matches_input(path):
            raise MediaError(
                f"{self.name}: has changed since its masks were saved (the size or SHA-256 digest differs)"
            )


def build_mask_entry(name: str, path: str | os.PathLike[str], plan: MaskPlan) -> MaskEntry:
    """Return the entry of the input `name`, with the digest of the file at `path`."""
    return MaskEntry(name, *compute_digest(name, path), plan)
