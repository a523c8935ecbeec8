"""The tally of training images that could not be read, shared by all workers and ranks through a file."""

import logging
import os
from dataclasses import dataclass
from pathlib import Path

from inpaintlab.errors import InpaintlabError


def default_limit(images: int) -> int:
    """1% of a large dataset, 10% of a small one, and at least one image."""
    return max(1, images // 100, min(10, images // 10))


@dataclass(frozen=True)
class UnreadableLog:
    path: Path
    limit: int

    def entries(self) -> set[bytes]:
        """One message for each file."""
        return set(self.path.read_bytes().splitlines()) if self.path.exists() else set()

    def add(self, reason: str) -> None:
        entries, entry = self.entries(), os.fsencode(" ".join(reason.splitlines()))
        if entry not in entries:
            logging.getLogger(__name__).warning(f"{reason}. Another file takes its place.")
            with self.path.open("ab") as file:
                file.write(entry + b"\n")
        if len(entries | {entry}) > self.limit:
            raise InpaintlabError(
                f"More than {self.limit} training files are unreadable; {self.path} lists them. "
                f"Repair them and delete that list, or raise max_unreadable. The last: {reason}"
            )
