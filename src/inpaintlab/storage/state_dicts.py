"""The tensors of another project's file, whatever else was pickled into it. Nothing of that is imported or run.

`torch.load(weights_only=True)` refuses such a file and, since torch 2.16, every file in the format from before 1.6.
"""

import io
import pickle
import tarfile
import zipfile
from collections import OrderedDict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple

import torch
from safetensors.torch import load_file
from torch import Tensor

from inpaintlab.errors import InpaintlabError

MAX_BYTES = 8 * 2**30  # Big LaMa's checkpoint has 0.4 GB.
DEEPEST = 64
ZIP = b"PK"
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
    """Stands in for every class and function that the file names. It only keeps what it is given."""

    def __init__(self, *arguments: Any, **_: Any) -> None:
        self.__setstate__(arguments[0] if arguments else None)

    def __setstate__(self, state: Any) -> None:
        vars(self).update(state if isinstance(state, dict) else {})

    def __setitem__(self, key: Any, value: Any) -> None:
        vars(self)[key] = value

    def __call__(self, *_: Any, **__: Any) -> None:
        pass

    append = extend = add = __call__


class _Stored(NamedTuple):
    storage: Any  # torch's record of it or, in a plain pickle, its values.
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


Values = Callable[[str], bytes]  # The contents of a storage, by its key.


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, torch.dtype] = {}  # By the storage's key.

    def find_class(self, module: str, name: str) -> Any:
        match module, name:
            case "torch._utils", "_rebuild_tensor" | "_rebuild_tensor_v2":
                return lambda *arguments: _Stored(*arguments[:4])
            case "torch._utils", "_rebuild_parameter" | "_rebuild_parameter_with_state":
                return lambda tensor, *_: tensor
            case "torch.storage", "_load_from_bytes":
                return lambda content: _flat(*_read_stream(content))
            case "collections", "OrderedDict":
                return OrderedDict
            case "builtins" | "__builtin__", "set":
                return set
        return STORAGES[name] if module == "torch" and name in STORAGES else type(name, (_Inert,), {})

    def persistent_load(self, storage: Any) -> Any:
        if storage[0] == "module":  # The older format keeps a class's source beside it.
            return storage[1]
        self.dtypes[storage[2]] = storage[1]
        return storage[:3]


def open_zip(source: Any, name: object) -> zipfile.ZipFile:
    archive = zipfile.ZipFile(source)
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise InpaintlabError(f"{name} unpacks to more than the limit of {MAX_BYTES // 2**30} GB")
    if any(member.endswith("/constants.pkl") for member in archive.namelist()):
        raise InpaintlabError(f"{name} is a TorchScript program. Convert the checkpoint that it was made from.")
    return archive


def _read_zip(archive: zipfile.ZipFile) -> tuple[Any, Values]:
    (index,) = (name for name in archive.namelist() if name.endswith("/data.pkl"))
    with archive.open(index) as file:
        return _Unpickler(file).load(), lambda key: archive.read(index.replace("data.pkl", f"data/{key}"))


def _read_stream(content: bytes) -> tuple[Any, Values]:
    """Read a plain pickle, or the format from before torch 1.6: five pickles, then each storage after its length."""
    file, storages = io.BytesIO(content), {}
    contents = _Unpickler(file).load()
    if contents == torch.serialization.MAGIC_NUMBER:
        _version, _system = (_Unpickler(file).load() for _ in range(2))
        contents = (unpickler := _Unpickler(file)).load()
        for key in _Unpickler(file).load():
            size = int.from_bytes(file.read(8), "little") * unpickler.dtypes[key].itemsize
            storages[key] = file.read(size)
            if len(storages[key]) < size:
                raise ValueError("it is truncated")
    return contents, storages.__getitem__


def _flat(storage: Any, values: Values) -> Tensor:
    _, dtype, key = storage
    content = bytearray(values(key))
    return torch.frombuffer(content, dtype=dtype) if content else torch.empty(0, dtype=dtype)


def _named(node: Any, name: str, above: frozenset[int], visits: Iterator[int]) -> Iterator[tuple[str, _Stored]]:
    """Each tensor under its dotted name. Those of a pickled module are named as in its state dict."""
    if next(visits, None) is None:
        raise ValueError("it holds too many objects")
    members = vars(node) if isinstance(node, _Inert) else node
    if isinstance(node, _Stored):
        yield name.removesuffix("."), node
    elif isinstance(members, dict) and id(node) not in above and len(above) < DEEPEST:
        if "module_src" in members:  # StyleGAN's way to pickle a module with its source.
            members = members["state"]
        if "_modules" in members:
            skipped = members.get("_non_persistent_buffers_set", ())
            buffers = {key: value for key, value in members["_buffers"].items() if key not in skipped}
            members = {**members["_parameters"], **buffers, **members["_modules"]}
        for key, member in members.items():
            yield from _named(member, f"{name}{key}.", above | {id(node)}, visits)


def read_foreign_tensors(content: bytes, name: object) -> dict[str, Tensor]:
    """Return every tensor in a file of torch's, by its path of keys, such as `state_dict.generator.head.weight`."""
    is_zip = content.startswith(ZIP)
    contents, values = _read_zip(open_zip(io.BytesIO(content), name)) if is_zip else _read_stream(content)
    shared = cache(lambda storage: _flat(storage, values))

    def tensor(stored: _Stored) -> Tensor:
        flat = stored.storage if isinstance(stored.storage, Tensor) else shared(stored.storage)
        if torch.Size(stored.shape).numel() > len(flat):
            raise ValueError("a tensor is larger than its storage")
        return flat.as_strided(stored.shape, stored.strides, stored.offset)

    return {key: tensor(stored) for key, stored in _named(contents, "", frozenset(), iter(range(2_000_000)))}


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Every tensor in a file, by its dotted path of keys. No code from the file is run."""
    if path.stat().st_size > MAX_BYTES:
        raise InpaintlabError(f"{path} is over the limit of {MAX_BYTES // 2**30} GB")
    try:
        tensors = load_file(path) if path.suffix == ".safetensors" else read_foreign_tensors(path.read_bytes(), path)
    except InpaintlabError:
        raise
    except Exception as error:  # On a damaged file, zip and pickle raise errors of nearly any type.
        raise InpaintlabError(f"{path} {_why_unreadable(path, error)}") from error
    if not tensors:
        raise InpaintlabError(f"{path} holds no tensors")
    return {name.replace("_orig_mod.", ""): tensor for name, tensor in tensors.items()}  # torch.compile adds that.


def _why_unreadable(path: Path, error: Exception) -> str:
    if isinstance(error, (PermissionError, IsADirectoryError)):
        return f"cannot be read: {error.strerror}"
    with suppress(tarfile.TarError, EOFError), tarfile.open(path, "r:") as archive:
        if "tensors" in archive.getnames():
            return (
                "is in PyTorch's legacy tar format, which cannot be read without running code from the file. "
                "torchvision's current downloads are in a newer format. If you trust this file, convert it in Python: "
                "torch.save(torch.load(OLD, weights_only=False), NEW)"
            )
    return f"is damaged or truncated, or holds no weights: {error}"
