"""Noticing a file that was rewritten in place, in a dataset too large to look through before the first batch."""

import threading
from typing import Any

import numpy as np
from lightning.pytorch import Callback, Trainer

from inpaintlab.errors import InpaintlabError
from inpaintlab.images import contents
from inpaintlab.images.listing import Listing
from inpaintlab.storage.records import abridge


class DataWatch(Callback):
    """Looks while the first steps run. A run that is over sooner waits for the answer before its last save."""

    def __init__(self, sides: list[Listing]) -> None:
        large = [images for images in sides if len(images) > contents.CHECKED_AT_ONCE]
        self.expected = [(images, contents.file_digests(images)) for images in large]
        self.changed: list[str] = []
        self.thread = threading.Thread(target=self._look, daemon=True)

    def _look(self) -> None:
        for images, digests in self.expected:
            self.changed += images.select(np.flatnonzero(contents.file_digests(images, True) != digests)).names()

    def on_train_batch_end(self, trainer: Trainer, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self.thread.ident is None:  # Only now, because the loader's workers have been forked.
            self.thread.start()
        if trainer.should_stop:
            self.thread.join()
        if self.changed:
            raise InpaintlabError(
                f"The data has changed: {len(self.changed):,} files were rewritten in place, such as "
                f"{abridge(self.changed)}. Put them back, or add restart=true or allow_changed_data=true."
            )
