"""The global random generators, from which users' datasets and networks draw."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def keeping_random_state(gpus: Sequence[int | torch.device] = ()) -> Iterator[None]:
    states = random.getstate(), np.random.get_state()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(states[0])
        np.random.set_state(states[1])


@contextmanager
def seeded(key: Sequence[int], device: torch.device | None = None) -> Iterator[None]:
    """What the block draws from torch, NumPy or `random` depends on `key` alone, and leaves them as they were."""
    gpus = [device] if device and device.type == "cuda" else []
    words = np.random.SeedSequence(list(key)).generate_state(2)
    with keeping_random_state(gpus):
        seed = int(words.view(np.uint64)[0])
        random.seed(seed)
        np.random.seed(words)
        torch.default_generator.manual_seed(seed)
        for gpu in gpus:
            torch.cuda.default_generators[torch.cuda.current_device() if gpu.index is None else gpu.index].manual_seed(
                seed
            )
        yield


def random_state(device: torch.device) -> tuple[object, ...]:
    """Equal before and after some work exactly if that drew nothing."""
    _, words, position, *_ = np.random.get_state()
    states = [torch.get_rng_state(), *([torch.cuda.get_rng_state(device)] if device.type == "cuda" else [])]
    return random.getstate(), words.tobytes(), position, *(state.numpy().tobytes() for state in states)  # type: ignore[attr-defined]
