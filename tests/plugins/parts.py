"""Networks, losses, metrics and datasets as users write them, rightly and wrongly."""

import os
import random
import signal
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from lightning.pytorch import Callback
from PIL import Image
from torch import nn

from inpaintlab.contracts import Frozen

ANSWERS = {
    "tuple": lambda out: (out,),
    "plain": lambda out: out,
    "twice": lambda out: (out, out),
    "half": lambda out: (F.avg_pool2d(out, 2), out),
    "extras": lambda out: (out, {"kl": out.square().mean()}),
    "kl": lambda out: (out.mean(), out),
    "edges": lambda out: (out[:, :1], out),
    "final_first": lambda out: (out, F.avg_pool2d(out, 2)),
    "dict": lambda out: {"out": out},
    "detached": lambda out: out.detach(),
    "raises": lambda out: out[7],
    "noise": lambda out: out + 0.1 * torch.randn_like(out) + 0.1 * out.new_empty(out.shape[0], 1, 1, 1).uniform_(),
    "numpy_noise": lambda out: out + 0.2 * np.random.rand(),
    "own_generator": lambda out: out + 0.2 * np.random.default_rng().random(),
    "counted": lambda out: out + torch.zeros(len(out), 1, 1, 1),
    "dropout": lambda out: F.dropout(out, 0.5),
}


class Net(nn.Module):
    def __init__(self, answer="plain", activation=None, norm=False, outputs=3):
        super().__init__()
        self.answer = answer
        norm = nn.BatchNorm2d(4) if norm else nn.Identity()
        self.encoder = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1, bias=False), norm, activation or nn.Tanh())
        self.middle, self.head = nn.Conv2d(4, outputs, 1), nn.Conv2d(outputs, 3, 1)

    def forward(self, masked, mask):
        return ANSWERS[self.answer](self.head(self.middle(self.encoder(torch.cat([masked, mask], 1)))).sigmoid())


class Swish(nn.SiLU):
    pass


SCORES = {
    "logits": lambda logits, x: logits,
    "features": lambda logits, x: (logits, [x]),
    "one_feature": lambda logits, x: (logits, x),
    "scales": lambda logits, x: [logits, logits],
    "scales_with_features": lambda logits, x: [(logits, [x]), (logits, {"x": x})],
    "activations": lambda logits, x: [x, logits],
    "unclear": lambda logits, x: (logits, x.flatten(1)),
}


class Critic(nn.Module):
    def __init__(self, answer="features", norm=False, pretrained=False):
        super().__init__()
        self.answer = answer
        self.pretrained = Frozen(nn.Sequential(nn.Conv2d(3, 3, 1), nn.BatchNorm2d(3))) if pretrained else nn.Identity()
        norm = nn.BatchNorm2d(4) if norm else nn.Identity()
        self.body, self.head = nn.Sequential(nn.Conv2d(3, 4, 4, 4, bias=False), norm, nn.Tanh()), nn.Conv2d(4, 1, 1)

    def forward(self, image, masked, mask):
        x = self.body(self.pretrained(image))
        return SCORES[self.answer](self.head(x), x)


LOSSES = {
    "per_image": lambda pair: pair.output.mean((1, 2, 3)),
    "number": lambda pair: pair.output.mean().item(),
    "constant": lambda pair: pair.target.mean(),
    "logits": lambda pair: 50 * pair.discriminator(pair.output.flip(3)).logits[0].square().mean(),
}


class Term(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.kind = kind

    def forward(self, pair):
        return LOSSES[self.kind](pair)


class Masks:
    def __init__(self, kind):
        self.kind = kind

    def __call__(self, height, width, rng):
        hole = (np.random.rand(height, width) if self.kind == "global" else rng.random((height, width))) < 0.3
        return {"bytes": hole * np.uint8(255), "turned": hole.T}.get(self.kind, hole)


class Likeness:
    def __init__(self, pooled=False):
        self.pooled = pooled

    def __call__(self, output, target, mask):
        values = 1 - (output - target).abs().mean((1, 2, 3))
        return values.mean() if self.pooled else values


class ColourShift:
    def features(self, images, mask):
        return images.mean((2, 3))

    def compare(self, real, filled):
        return np.abs(real.mean(0) - filled.mean(0)).sum()


def _pixels(index, shape):
    return np.random.default_rng(index).integers(0, 256, (*shape, 3), np.uint8)


def _hole(index, shape):
    hole = np.zeros(shape, bool)
    hole[2 : 9 + index % 5, :11] = True
    return hole


def _jittered(pixels):
    return pixels // 2 + np.uint8(random.randrange(40) + np.random.randint(40) + int(torch.randint(40, ())))


ITEMS = {
    "pil": lambda pixels, hole: Image.fromarray(pixels),
    "array": lambda pixels, hole: pixels,
    "tensor": lambda pixels, hole: torch.from_numpy(pixels).permute(2, 0, 1) / 255,
    "float_array": lambda pixels, hole: pixels.transpose(2, 0, 1) / 255,
    "labelled": lambda pixels, hole: (Image.fromarray(pixels).convert("RGBA"), 3),
    "mapping": lambda pixels, hole: {"image": pixels.astype(np.uint16) * 257, "name": "a"},
    "masked": lambda pixels, hole: {"image": pixels, "mask": torch.from_numpy(hole)[None].float()},
    "painted": lambda pixels, hole: {"image": np.where(hole[..., None], np.uint8(0), pixels | 128), "mask": hole},
    "inverted": lambda pixels, hole: {"image": pixels, "mask": ~hole},
    "random": lambda pixels, hole: _jittered(pixels),
    "normalised": lambda pixels, hole: pixels / 127.5 - 1,
    "misnamed": lambda pixels, hole: {"img": pixels},
    "wrong_mask": lambda pixels, hole: {"image": pixels, "mask": hole[:20]},
    "raises": lambda pixels, hole: pixels[99],
}


class Photos(torch.utils.data.Dataset):
    def __init__(self, kind="pil", length=7, shape=(32, 32), first=0):
        self.kind, self.length, self.shape, self.first = kind, length, shape, first

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        index += self.first + int(os.environ.get("SHIFT_PHOTOS", 0))
        return ITEMS[self.kind](_pixels(index, self.shape), _hole(index, self.shape))


class Packed(torch.utils.data.Dataset):
    """Keeps its one file open, and counts on finding the position where it left it."""

    def __init__(self, root):
        self.root, self.file, self.position = root, None, 0

    def __len__(self):
        return Path(self.root).stat().st_size // 3072

    def __getitem__(self, index):
        self.file = self.file or Path(self.root).open("rb", buffering=0)  # noqa: SIM115
        self.file.seek(3072 * index - self.position, os.SEEK_CUR)
        self.position = 3072 * (index + 1)
        return np.frombuffer(self.file.read(3072), np.uint8).reshape(32, 32, 3)


class InMemory(torch.utils.data.TensorDataset):
    """Large enough for torch to use its threads."""

    def __init__(self):
        super().__init__(torch.rand(4, 3, 200, 200).sqrt())


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(Photos())


class SignalAt(Callback):
    def __init__(self, step):
        self.step = step

    def on_train_batch_start(self, trainer, *_):
        if trainer.global_step + 1 == self.step:
            os.kill(os.getpid(), signal.SIGTERM)
