"""An `image_size`: one number for a square, or [height, width]."""

from collections.abc import Sequence

Size = int | Sequence[int]


def sides(size: Size) -> tuple[int, int]:
    """(height, width)"""
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def size_label(size: Size) -> str:
    """As it is typed."""
    return str(size) if isinstance(size, int) else f"[{size[0]},{size[1]}]"
