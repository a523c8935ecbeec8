"""CUDA graphs on the pretended GPU. Nothing is replayed; a recording is checked for what a replay would get wrong.

A replay repeats the recorded operations, with the same Python numbers and on the same addresses. So the recording must
equal the warm-up that an earlier step ran on the side stream, and all that it reads must outlive it.
"""

from contextlib import contextmanager
from itertools import takewhile
from unittest.mock import Mock, patch

import torch
from pretended_gpu import Event, place, tensors_in
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves


class Trace:
    """The operations of one pass, and the memory from outside it that they use."""

    def __init__(self):
        self.operations, self.places, self.inputs, self._own = [], [], {}, set()

    def __call__(self, func, args, kwargs, result):
        if func is not torch.ops.aten.detach.default:
            self.operations.append((func, [_frozen(leaf) for leaf in tree_leaves((args, kwargs))]))
            self.places.append(place())
        for storage in _storages(args, kwargs) - self._own:
            self.inputs.setdefault(storage, self.places[-1] if self.places else "")
        self._own |= _storages(result) - self.inputs.keys()

    def agreement(self, other):
        """For how many operations two traces are equal."""
        return len(list(takewhile(lambda pair: pair[0] == pair[1], zip(self.operations, other.operations))))


def _frozen(argument):
    if not isinstance(argument, Tensor):
        return repr(argument)
    return argument.shape if argument.is_cuda else argument.tolist()


def _storages(*trees):
    return {StorageWeakRef(tensor.untyped_storage()) for tensor in tensors_in(trees) if tensor.is_cuda}


class Graphs:
    """Stands in for `torch.cuda`'s streams and graphs, and adds an event of the kind `frozen` for each fault."""

    def __init__(self, device):
        self.device, self.warm_ups, self.replays = device, [], 0

    def installed(self):
        return patch.multiple(
            torch.cuda, Stream=Mock, current_stream=Mock, stream=self._warm_up, CUDAGraph=Mock, graph=self._record
        )

    @contextmanager
    def _tracing(self):
        self.device.observer = Trace()
        try:
            yield self.device.observer
        finally:
            self.device.observer = None

    @contextmanager
    def _warm_up(self, stream):
        with self._tracing() as trace:
            yield
        self.warm_ups.append(trace)

    @contextmanager
    def _record(self, graph, *options, **named):
        with self._tracing() as trace:
            yield
        graph.replay = lambda: self._replay(trace)
        # A recording may go on after the pass, to keep its gradients.
        if not any(trace.agreement(warm_up) == len(warm_up.operations) for warm_up in self.warm_ups):
            first = min(max(map(trace.agreement, self.warm_ups)), len(trace.operations) - 1)
            what = f"{trace.operations[first]} differs between steps"
            self.device.events.append(Event("frozen", what, trace.places[first]))

    def _replay(self, trace):
        self.replays += 1
        for storage, reader in trace.inputs.items():
            if storage.expired():
                self.device.events.append(Event("frozen", "a tensor that has been replaced since", reader))
