"""The tally of training images that could not be read, shared by all workers and ranks through a file."""

import json
import sys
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

    def names(self) -> set[str]:
        lines = self.path.read_text().splitlines() if self.path.exists() else []
        return {line.partition("\t")[0] for line in lines}

    def add(self, name: str, reason: str) -> None:
        names, entry = self.names(), json.dumps(name)
        if entry not in names:
            print(f"warning: {reason}. Another image takes its place.", file=sys.stderr)
            with self.path.open("a") as file:
                file.write(f"{entry}\t{json.dumps(reason)}\n")
        if len(names | {entry}) > self.limit:
            raise InpaintlabError(
                f"More than {self.limit} training images are unreadable; {self.path} lists them. "
                f"Repair them, or raise max_unreadable. The last: {reason}"
            )
