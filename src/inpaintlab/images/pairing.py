"""Finding the file that belongs to an image: its mask, or another model's output."""

from pathlib import Path

import numpy as np

from inpaintlab.errors import InpaintlabError
from inpaintlab.images.index import hash_of, key_of
from inpaintlab.images.listing import Listing
from inpaintlab.storage.records import abridge


class Partners:
    """Matches by relative path without the suffix. For masks, LaMa's `<name>_mask000` counts too."""

    def __init__(self, files: Listing, kind: str) -> None:
        self.files, self.kind = files, kind
        hashes = files.hashes()
        self._order = np.argsort(hashes, kind="stable")
        self._hashes = hashes[self._order]

    def _rows(self, key: str) -> list[int]:
        wanted = np.uint64(hash_of(key))
        start, stop = self._hashes.searchsorted(wanted), self._hashes.searchsorted(wanted, side="right")
        return self._order[start:stop].tolist()

    def candidates(self, name: str, photo: Path) -> list[Path]:
        """The files that could belong to `photo`, whose name in its own folder is `name`."""
        key = key_of(name)
        for spelling in (f"{key}_mask000", f"{key}_mask", key, f"{key}_mask001"):
            paths = [self.files.path(row) for row in self._rows(spelling)]
            paths = [path for path in paths if self.kind != "mask" or path.resolve() != photo.resolve()]
            if paths:
                return [path for path in paths if path.name == photo.name] or paths
        return []

    def find(self, name: str, photo: Path) -> Path:
        paths = self.candidates(name, photo)
        if not paths:
            raise InpaintlabError(f"{photo} has no {self.kind} of the same name in {self.files.folder}")
        if len(paths) > 1:
            raise InpaintlabError(f"{photo} has several {self.kind}s: {abridge([str(p) for p in paths])}")
        return paths[0]

    def require_all(self, photos: Listing) -> None:
        # Most names match as they are; only the rest need a look one by one.
        unsure = photos.select(~np.isin(photos.hashes(), self._hashes))
        missing = [name for name in unsure.names() if not self.candidates(name, photos.folder / name)]
        if missing:
            raise InpaintlabError(
                f"{self.files.folder} has no {self.kind} for {len(missing):,} of {len(photos):,} images: "
                + abridge(missing)
            )
