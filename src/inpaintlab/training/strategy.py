"""Several ranks, which are already running."""

from datetime import timedelta
from itertools import chain

import torch.distributed as dist
from lightning.pytorch import Trainer
from lightning.pytorch.strategies import DDPStrategy

# A rank may index a dataset or compile while the others wait. Hangs are found much sooner, by `launch/watch.py`.
LONGEST_WAIT = timedelta(hours=2)


class PerNetworkDDP(DDPStrategy):
    """No wrapper around the module, which would reduce both networks in each backward pass: see `Updater`."""

    def setup_distributed(self) -> None:
        # Lightning would register NCCL's collective shutdown at exit, where a failed rank waits for the others.
        if not dist.is_initialized():
            gpu = self.root_device if self.root_device.type == "cuda" else None
            dist.init_process_group("nccl" if gpu else "gloo", timeout=LONGEST_WAIT, device_id=gpu)
        super().setup_distributed()

    def setup(self, trainer: Trainer) -> None:
        super().setup(trainer)
        # It would stall every GPU before each step, and `StopOnSignal` agrees on signals already, on the host.
        trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in chain(self.model.parameters(), self.model.buffers()):
            dense = tensor.detach().contiguous()
            dist.broadcast(dense, 0)
            tensor.detach().copy_(dense)
