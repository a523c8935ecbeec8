"""A generator that is right on a CPU and has one fault on a GPU, which the rehearsal must find."""

import torch
from torch import nn

from inpaintlab.contracts import Generator


class Faulty(Generator):
    def __init__(self, fault, **sizes):
        super().__init__()
        self.fault, self.layer, self.calls = fault, nn.Conv2d(3, 3, 1), 0
        self.register_buffer("scale", torch.ones(()))

    def forward(self, masked, mask):
        return (getattr(self, self.fault)(self.layer(masked)),)

    def none(self, x):
        return x * self.scale

    def mixed_devices(self, x):
        return x * torch.ones(3, 1, 1)

    def branch_on_a_value(self, x):
        return x if x.isfinite().all() else x.nan_to_num()

    def mask_as_an_index(self, x):
        return x + 0 * x.detach()[x > 0].sum()

    def constant_from_the_host(self, x):
        return x * torch.tensor([1.0], device=x.device)

    def copy_to_the_host(self, x):
        self.last = x.detach().cpu()
        return x

    def sync_in_backward(self, x):
        if x.requires_grad:
            x.register_hook(lambda gradient: gradient / max(1, gradient.norm().item()))
        return x

    def changing_number(self, x):
        self.calls += self.training
        return x * self.calls

    def changing_host_scalar(self, x):
        return x * torch.rand(()) if self.training else x

    def replaced_buffer(self, x):
        if self.training:
            self.scale = self.scale * 0.5
        return x * self.scale

    def float8(self, x):
        """A T4 has no such type."""
        return x + x.detach().to(torch.float8_e4m3fn).to(x.dtype)
