"""Splitting an image into overlapping tiles, which bounds the memory of dense inference."""

from typing import NamedTuple


class Span(NamedTuple):
    """A tile along one axis, in pixels. It reads start..stop, and its results count in the interior only."""

    start: int
    interior_start: int
    interior_stop: int
    stop: int

    def get_interior_slice(self, stride: int) -> slice:
        """Return the indices of the tile's feature map whose anchors start in the interior."""
        return slice((self.interior_start - self.start) // stride, -((self.start - self.interior_stop) // stride))


def split_axis(length: int, max_size: int, margin: int, alignment: int) -> list[Span]:
    """Return near-equal spans whose interiors cover 0..length exactly once.

    Args:
        length: The image's width or height in pixels.
        max_size: The maximum length of an interior; a multiple of `alignment`.
        margin: The context on each side of an interior; a multiple of `alignment`.
        alignment: Every span starts at a multiple of this.
    """
    if length <= max_size:
        return [Span(0, 0, length, length)]
    span_count = -(-length // max_size)
    step = -(-length // (span_count * alignment)) * alignment
    return [
        Span(max(start - margin, 0), start, min(start + step, length), min(start + step + margin, length))
        for start in range(0, length, step)
    ]


def generate_tiles(width: int, height: int, max_size: int, margin: int, alignment: int) -> list[tuple[Span, Span]]:
    """Return each tile's spans along x and y, row by row. See `split_axis` for the parameters."""
    columns = split_axis(width, max_size, margin, alignment)
    return [(column, row) for row in split_axis(height, max_size, margin, alignment) for column in columns]
