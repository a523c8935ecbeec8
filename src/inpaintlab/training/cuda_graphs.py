"""Replaying a forward and backward pass as a CUDA graph: one launch in place of thousands."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from inpaintlab.errors import InpaintlabError

Pass = Callable[..., dict[str, Tensor]]


@dataclass(frozen=True)
class _Recording:
    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    outputs: dict[str, Tensor]
    reached: list[nn.Parameter]


class CudaGraphs:
    """A pass runs as usual the first time, which compiles it and tunes its kernels, and is replayed from then on."""

    def __init__(self) -> None:
        self._stream = torch.cuda.Stream()
        self._seen: set[Hashable] = set()
        self._recordings: dict[Hashable, _Recording] = {}
        # The recordings share their working memory and overwrite each other's, so gradients are kept outside it.
        self._gradients: dict[nn.Parameter, Tensor] = {}

    def release(self) -> None:
        """Gives the memory back. The passes are recorded again when next needed."""
        self._recordings.clear()

    def run(
        self, key: Hashable, work: Pass, inputs: Sequence[Tensor], parameters: Sequence[nn.Parameter]
    ) -> dict[str, Tensor]:
        """`work(*inputs)`, which fills the empty gradients of `parameters`. `key` names all else that it reads."""
        key = key, *(tensor.shape for tensor in inputs)
        if key not in self._seen:
            self.release()
            outputs = self._warm_up(work, inputs)
            self._seen.add(key)
            return outputs
        if key not in self._recordings:
            self._recordings[key] = self._record(work, inputs, parameters)
        recording = self._recordings[key]
        for recorded, current in zip(recording.inputs, inputs):
            recorded.copy_(current)
        recording.graph.replay()
        for parameter in recording.reached:
            parameter.grad = self._gradients[parameter]
        return {name: output.clone() for name, output in recording.outputs.items()}

    def _warm_up(self, work: Pass, inputs: Sequence[Tensor]) -> dict[str, Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream())
        try:
            with torch.cuda.stream(self._stream):
                return work(*inputs)
        finally:
            torch.cuda.current_stream().wait_stream(self._stream)

    def _record(self, work: Pass, inputs: Sequence[Tensor], parameters: Sequence[nn.Parameter]) -> _Recording:
        graph, copies = torch.cuda.CUDAGraph(), [tensor.clone() for tensor in inputs]
        self._gradients |= {p: torch.empty_like(p) for p in parameters if p not in self._gradients}
        pool = next((recording.graph.pool() for recording in self._recordings.values()), None)
        try:
            # The loader's pinning thread and NCCL's watchdog go on calling CUDA meanwhile.
            with torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"):
                outputs = work(*copies)
                gradients = {p: p.grad for p in parameters if p.grad is not None}
                torch._foreach_copy_([self._gradients[p] for p in gradients], list(gradients.values()))
        except torch.OutOfMemoryError:
            raise
        except RuntimeError as error:
            reason = str(error.__context__ or error).partition("\n")[0]
            raise InpaintlabError(
                f"The step cannot be recorded as a CUDA graph ({reason}). A part may copy between the host and the "
                "GPU, as .item() does. Use cuda_graphs=false."
            ) from error
        return _Recording(graph, copies, outputs, list(gradients))
