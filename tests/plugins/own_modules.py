"""Subclasses of the LightningModule, and a Dataset with further fields."""

import numpy as np
import torch

from inpaintlab import InpaintingGAN


class Adds(InpaintingGAN):
    def __init__(self, settings):
        super().__init__(settings)
        self.register_network("spare", torch.nn.Linear(1, 4))
        torch.nn.init.zeros_(self.spare.bias)

    def compute_gradients(self, batch, step):
        values = super().compute_gradients(batch, step)
        picture = self.generator(batch.image, batch.mask)
        picture = picture[-1] if isinstance(picture, tuple) else picture
        self.add_gradients((picture * batch.image).mean() + 10 * self.spare.bias.sum(), "generator", "spare")
        return values


class StepsItself(InpaintingGAN):
    def training_step(self, batch, batch_idx):
        self.optimizers().step()


class WithFields(torch.utils.data.Dataset):
    def __init__(self, with_half=False):
        self.with_half = with_half

    def __len__(self):
        return 8

    def __getitem__(self, index):
        rows, columns = np.mgrid[:48, :60]
        image = np.dstack([4 * columns, 4 * rows, 0 * rows + index]).astype(np.uint8)
        maps = {"segments": 4000 * columns, "planes": torch.from_numpy(image).permute(2, 0, 1) / 255}
        return {"image": image, "label": index, "name": f"item {index}", **maps} | (
            {"half": rows[::2, ::2]} if self.with_half else {}
        )
