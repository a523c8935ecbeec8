"""The tensors of another project's checkpoint, whatever else was pickled into it. Nothing of that is imported or run.

`torch.load(weights_only=True)` refuses such a file, and only some of its objects could be allowed as stand-ins.
"""

import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Callable
from typing import IO, Any, NamedTuple

import torch
from torch import Tensor

STORAGES = {
    "FloatStorage": torch.float32,
    "DoubleStorage": torch.float64,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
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
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}  # By the storage's key.

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _Stored(*arguments[:4])
        if (module, name) == ("collections", "OrderedDict"):
            return OrderedDict
        return STORAGES[name] if module == "torch" and name in STORAGES else type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        self.dtypes[storage[2]] = storage[1]
        return storage


def _read_zip(archive: zipfile.ZipFile) -> tuple[Any, Callable[[str], bytes]]:
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    with archive.open(index) as file:
        return _Unpickler(file).load(), lambda key: archive.read(index.replace("data.pkl", f"data/{key}"))


def _read_stream(content: bytes) -> tuple[Any, Callable[[str], bytes]]:
    """Read the format from before torch 1.6: five pickles, then each storage after its length."""
    file = io.BytesIO(content)
    magic, _version, _system = (_Unpickler(file).load() for _ in range(3))
    if magic != torch.serialization.MAGIC_NUMBER:
        raise ValueError("torch.save did not write it")
    checkpoint, storages = (unpickler := _Unpickler(file)).load(), {}
    for key in _Unpickler(file).load():
        size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
        storages[key] = file.read(size)
        if len(storages[key]) < size:
            raise ValueError("it is truncated")
    return checkpoint, storages.__getitem__


def read_state_dict(source: zipfile.ZipFile | bytes, prefix: str) -> dict[str, Tensor]:
    """Return those tensors of a Lightning checkpoint whose names begin with `prefix`, without it."""
    checkpoint, storage = _read_stream(source) if isinstance(source, bytes) else _read_zip(source)

    def tensor(stored: _Stored) -> Tensor:
        _, dtype, key, *_ = stored.storage
        values = torch.frombuffer(bytearray(storage(key)), dtype=dtype)
        if torch.Size(stored.shape).numel() > len(values):
            raise ValueError("a tensor is larger than its storage")
        return values.as_strided(stored.shape, stored.strides, stored.offset)

    state = checkpoint.get("state_dict", checkpoint)
    return {name.removeprefix(prefix): tensor(stored) for name, stored in state.items() if name.startswith(prefix)}
