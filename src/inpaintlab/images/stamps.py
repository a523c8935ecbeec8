"""The stamp by which `predict` knows a file for its own, unchanged result.

It is the file's Software tag, and holds a digest of the file. So it travels with the result, needs no record beside
it, and is void once an editor has saved the file, even one that keeps the tag.
"""

import os
import re
import zlib
from pathlib import Path

from inpaintlab.storage.records import digest

PREFIX = "inpaintlab predict 1 "  # The number is the stamp's version.
BLANK = PREFIX + "0" * 16
STAMP = re.compile(re.escape(PREFIX.encode()) + rb"[0-9a-f]{16}")


def stamped(content: bytes) -> bytes:
    """`content` is an image file whose Software tag is BLANK."""
    return _replaced(content, BLANK.encode(), (PREFIX + digest(content)).encode())


def is_result(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    return is_stamped(path.read_bytes())


def is_stamped(content: bytes) -> bool:
    found = STAMP.search(content)
    return bool(found and stamped(_replaced(content, found[0], BLANK.encode())) == content)


def _replaced(content: bytes, old: bytes, new: bytes) -> bytes:
    if content.startswith(b"\x89PNG"):  # A chunk ends in its checksum.
        old, new = (text + zlib.crc32(b"tEXtSoftware\0" + text).to_bytes(4) for text in (old, new))
    return content.replace(old, new, 1)
