"""Small stored records. Each carries the version of its format."""

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.trust import quarantine

FORMAT_VERSION = 3  # Of what users keep. Each cache has a version of its own.

Flat = dict[str, Any]  # Settings by dotted key.


class DamagedRecord(InpaintlabError):
    """As opposed to one that a later version wrote."""


def require_known_format(version: object, source: Path) -> None:
    if not str(version).isdigit():
        raise InpaintlabError(f"{source} was not written by inpaintlab: it has no format version")
    if int(str(version)) > FORMAT_VERSION:
        raise InpaintlabError(
            f"{source} has format version {version}, and this inpaintlab reads up to {FORMAT_VERSION}. "
            "Upgrade inpaintlab."
        )


def read_record(path: Path) -> dict[str, Any]:
    """Read one of our JSON files. Any settings in it are quarantined: see `trust.py`."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DamagedRecord(f"Cannot read {path}: {error}") from error
    require_known_format(record.get("format_version") if isinstance(record, dict) else None, path)
    return quarantine(record, path)


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InpaintlabError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InpaintlabError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [line.strip() for line in text.splitlines() if line.strip()]


def digest(value: Any) -> str:
    """A short hash of bytes, or of anything that JSON can hold."""
    content = value if isinstance(value, bytes) else json.dumps(value, sort_keys=True).encode()
    return hashlib.sha256(content).hexdigest()[:16]


def flatten(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Nested settings as (dotted key, value)."""
    for key, value in settings.items():
        if isinstance(value, Mapping) and value:
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def leaves(node: Any, key: str = "") -> Flat:
    """The values in nested settings by dotted key, without the nulls. A list of components is entered too."""
    if isinstance(node, list) and any(isinstance(item, Mapping) for item in node):
        node = dict(enumerate(node))
    if not isinstance(node, Mapping):
        return {} if node is None else {key: node}
    children = (leaves(child, f"{key}.{name}" if key else str(name)) for name, child in node.items())
    return {name: value for child in children for name, value in child.items()}


def differences(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


def cache_folder(purpose: str) -> Path:
    folder = Path(os.environ.get("INPAINTLAB_CACHE") or platformdirs.user_cache_dir("inpaintlab")) / purpose
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InpaintlabError(
            f"Cannot create the cache {folder}: {error.strerror}. Set INPAINTLAB_CACHE to a writable folder."
        ) from error
    return folder


def abridge(names: list[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
