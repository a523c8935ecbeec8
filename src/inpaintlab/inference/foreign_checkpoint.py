"""The tensors of another project's checkpoint, whatever else was pickled into it. Nothing of that is imported or run.

`torch.load(weights_only=True)` refuses such a file, and only some of its objects could be allowed as stand-ins.
"""

import pickle
import zipfile
from collections import OrderedDict
from typing import Any, NamedTuple

import torch
from torch import Tensor

STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
}


class _Inert:
    """Stands in for every class and function that the file names, and drops whatever it is given."""

    def __init__(self, *_: Any, **__: Any) -> None:
        pass

    __call__ = __setstate__ = __setitem__ = append = extend = add = __init__


class _Stored(NamedTuple):
    storage: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Stored(*arguments[:4])
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return STORAGES[name] if module == "torch" and name in STORAGES else type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        return storage


def read_state_dict(archive: zipfile.ZipFile, prefix: str) -> dict[str, Tensor]:
    """Those tensors of a Lightning checkpoint whose names begin with `prefix`, without it."""
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    with archive.open(index) as file:
        checkpoint = _Unpickler(file).load()

    def tensor(stored: _Stored) -> Tensor:
        _, dtype, key, *_ = stored.storage
        values = torch.frombuffer(bytearray(archive.read(index.replace("data.pkl", f"data/{key}"))), dtype=dtype)
        if torch.Size(stored.shape).numel() > len(values):
            raise ValueError("a tensor is larger than its storage")
        return values.as_strided(stored.shape, stored.strides, stored.offset)

    state = checkpoint.get("state_dict", checkpoint)
    return {name.removeprefix(prefix): tensor(stored) for name, stored in state.items() if name.startswith(prefix)}
