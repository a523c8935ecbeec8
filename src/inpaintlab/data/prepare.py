"""Turns a dataset in any known layout into `train/` and `val/` folders of resized images."""

import io
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet
from joblib import Parallel, delayed
from tqdm import tqdm

from inpaintlab.data import celebahq, datasets, splits
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.decoding import UnreadableImage, read_photo, resize_shorter_side
from inpaintlab.images.index import key_of
from inpaintlab.storage.atomic import remove_partials, replacing, write_json
from inpaintlab.storage.records import FORMAT_VERSION, read_record

# Validation images are stored without loss, so they score exactly as the source does.
ENCODINGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "train": (".jpg", "JPEG", {"quality": 95, "subsampling": 0}),
    "val": (".png", "PNG", {}),
}


class Item(NamedTuple):
    source: Path | bytes
    label: str
    side: str
    key: str


class Source(NamedTuple):
    rule: str
    is_papers: bool
    count: int  # type: ignore[assignment]
    items: Iterator[Item]


def prepare(root: Path, output: Path, size: int, split: str, val_list: str | None, workers: int) -> list[str]:
    """Skips the images that are already there. Returns a message for each one that could not be read."""
    if not root.is_dir():
        raise InpaintlabError(f"{root} is not a folder")
    if output.resolve().is_relative_to(root.resolve()) or root.resolve().is_relative_to(output.resolve()):
        raise InpaintlabError(f"The output {output} and the source {root} must not lie inside each other")
    shards = splits.parquet_shards(root)
    source = _from_parquet(shards) if shards else _from_folders(root, split, val_list)
    record = {"format_version": FORMAT_VERSION, "source": str(root.resolve()), "size": size, "rule": source.rule}
    _claim(output, record | {"is_papers_split": source.is_papers, "complete": False})

    jobs = (delayed(_convert)(item, output, size) for item in source.items)
    # Pillow releases the GIL while it decodes, resizes and encodes.
    results = Parallel(workers, prefer="threads", return_as="generator_unordered")(jobs)
    problems = [problem for problem in tqdm(results, total=source.count, unit="image", disable=None) if problem]
    write_json(output / splits.PREPARED, record | {"is_papers_split": source.is_papers, "complete": True})
    return problems


def _claim(output: Path, record: dict[str, object]) -> None:
    marker = output / splits.PREPARED
    if marker.exists():
        earlier = read_record(marker)
        for key in ("source", "size", "rule"):
            if earlier[key] != record[key]:
                raise InpaintlabError(f"{output} was prepared with {key} {earlier[key]}, not {record[key]}")
        remove_partials(output)
    elif output.is_dir() and any(output.iterdir()):
        raise InpaintlabError(f"{output} is not empty, and `inpaintlab prepare` did not write it")
    write_json(marker, record)


def _convert(item: Item, output: Path, size: int) -> str | None:
    suffix, encoding, options = ENCODINGS[item.side]
    target = output / item.side / (item.key + suffix)
    if target.exists() and target.stat().st_size:
        return None
    source = io.BytesIO(item.source) if isinstance(item.source, bytes) else item.source
    try:
        photo = read_photo(source, at_least=size if item.side == "train" else None, name=item.label)
        resized = resize_shorter_side(photo, size)
    except UnreadableImage as error:
        return str(error)
    resized.info.clear()
    with replacing(target, durable=False) as partial:
        resized.save(partial, encoding, **options)
    return None


def _from_folders(root: Path, split_name: str, val_list: str | None) -> Source:
    train, val = datasets.places_folders(root, "large")
    if val and train and (train.parent != root or train.name != "train"):
        split = datasets.places365(str(root), "large", val_list)
    elif celebahq.is_layout(root):
        split = celebahq.celebahq(str(root), split_name, val_list)
    else:
        split = datasets.folder(str(root), val_list=val_list)

    def items() -> Iterator[Item]:
        for side, images in (("val", split.val), ("train", split.train)):
            for index, shares_key in enumerate(images.shares_key()):
                name, path = images.name(index), images.path(index)
                yield Item(path, str(path), side, name if shares_key else key_of(name))

    return Source(split.rule, split.is_papers, len(split.train) + len(split.val), items())


def _from_parquet(shards: list[Path]) -> Source:
    def side_of(shard: Path) -> str | None:
        return "train" if shard.name.startswith("train") else "val" if shard.name.startswith("val") else None

    files = {}
    for shard in filter(side_of, shards):
        try:
            files[shard] = pyarrow.parquet.read_metadata(shard)
        except (OSError, pyarrow.ArrowException) as error:
            raise InpaintlabError(f"Cannot read {shard}: {error}") from error
        if "image.bytes" not in [column.path for column in files[shard].schema]:
            raise InpaintlabError(f"{shard} has no `image` column with `bytes`")
    if not files:
        raise InpaintlabError(f"Expected shards named train-* and validation-*, and found {shards[0].name}")

    def items() -> Iterator[Item]:
        for shard in files:
            batches = pyarrow.parquet.ParquetFile(shard).iter_batches(batch_size=64, columns=["image"])
            images = (image for batch in batches for image in batch["image"].to_pylist())
            for row, image in enumerate(images):
                content = (image or {}).get("bytes") or b""
                yield Item(content, f"row {row} of {shard}", str(side_of(shard)), f"{shard.stem}{os.sep}{row:07}")

    return Source("the shards' own splits", False, sum(file.num_rows for file in files.values()), items())
