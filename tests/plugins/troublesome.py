"""Generators that go wrong on purpose."""

import os
import signal
import time

import torch
from torch import nn


class Troublesome(nn.Module):
    def __init__(self, trouble="none"):
        super().__init__()
        self.conv, self.trouble, self.calls = nn.Conv2d(4, 3, 3, padding=1), trouble, 0

    def forward(self, masked, mask):
        output = self.conv(torch.cat([masked, mask], 1))
        if self.training:
            self.calls += 1
            if self.trouble == "diverge" and self.calls >= 4:
                output = output * torch.nan
            if self.trouble == "memory" and len(masked) > 2:
                raise torch.OutOfMemoryError
            if self.trouble == "crash":
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(float(os.environ.get("NAP_SECONDS", 0)))
            if self.trouble == "host":
                output = output + 0 * output.mean().item()
            if self.trouble == "noise":
                output = output + torch.randn_like(output)
        return (output,)


class Routed(nn.Module):
    """Each image takes one of three branches, so some steps leave a branch unused on one rank or on all."""

    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Conv2d(4, 3, 1) for _ in range(3))

    def forward(self, masked, mask):
        pairs = zip(torch.cat([masked, mask], 1), mask)
        return (torch.stack([self.branches[int(hole.sum()) % 3](image) for image, hole in pairs]),)
