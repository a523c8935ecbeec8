"""Turns a dataset in any known layout into `train/` and `val/` folders of resized images."""

import io
import logging
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow.parquet
from joblib import Parallel, delayed
from PIL import Image

from inpaintlab import progress
from inpaintlab.data import celebahq, datasets, prepare_log, splits
from inpaintlab.data.prepare_log import Entry
from inpaintlab.errors import InpaintlabError
from inpaintlab.images.contents import file_digests
from inpaintlab.images.decoding import UnreadableImage, read_photo, resize_shorter_side
from inpaintlab.images.formats import SUFFIXES
from inpaintlab.images.index import key_of
from inpaintlab.images.value_range import ValueRange, checked_range
from inpaintlab.storage.atomic import remove_partials, replacing, write_json
from inpaintlab.storage.ownership import require_replaceable
from inpaintlab.storage.records import FORMAT_VERSION, abridge, digest, read_record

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
    contents: str

    @property
    def target(self) -> str:
        return f"{self.side}/{self.key}{ENCODINGS[self.side][0]}"


class Source(NamedTuple):
    rule: str
    is_papers: bool
    keeps_duplicates: bool
    count: int  # type: ignore[assignment]
    items: Callable[[str], Iterator[Item]]  # Of one side.


class Outcome(NamedTuple):
    unreadable: list[str]  # A message for each.
    duplicates: list[str]  # Training images with the pixels of a validation image.
    keeps_duplicates: bool


def prepare(
    root: Path, output: Path, size: int, split: str, val_list: str | None, workers: int, value_range: ValueRange = None
) -> Outcome:
    """Leaves what a first run would leave, and converts only the images that are not yet there as they should be."""
    if not root.is_dir():
        raise InpaintlabError(f"{root} is not a folder")
    if output.resolve().is_relative_to(root.resolve()) or root.resolve().is_relative_to(output.resolve()):
        raise InpaintlabError(f"The output {output} and the source {root} must not lie inside each other")
    shards, value_range = splits.parquet_shards(root), checked_range(value_range)
    source = _from_parquet(shards) if shards else _from_folders(root, split, val_list, value_range)
    record = {"format_version": FORMAT_VERSION, "source": str(root.resolve()), "size": size, "rule": source.rule}
    record |= {"is_papers_split": source.is_papers, "value_range": value_range}
    _claim(output, record | {"complete": False})

    earlier, outcome = prepare_log.read_log(output), Outcome([], [], source.keeps_duplicates)
    entries, kept, keys = [], set(), set()
    validation: set[str] = set()
    with prepare_log.appending(output) as log, progress.bar(None, "preparing", source.count, unit="image") as bar:
        for side in ("val", "train"):
            jobs = (
                delayed(_convert)(item, output, size, value_range, earlier.get(item.target))
                for item in source.items(side)
            )
            # Pillow releases the GIL while it decodes, resizes and encodes.
            for key, entry in Parallel(workers, prefer="threads", return_as="generator_unordered")(jobs):
                bar.update()
                keys.add(key)
                if isinstance(entry, str):
                    outcome.unreadable.append(entry)
                    continue
                if entry != earlier.get(entry.target):
                    log.write(prepare_log.line_of(entry))
                entries.append(entry)
                is_duplicate = side == "train" and entry.pixels[0] in validation
                if side == "val":
                    validation.update(entry.pixels)
                if is_duplicate:
                    outcome.duplicates.append(key)
                if source.keeps_duplicates or not is_duplicate:
                    kept.add(entry.target)
    _remove_others(output, kept, set(earlier), keys)
    prepare_log.write_log(output, entries)
    outcome.duplicates.sort()
    shared = outcome.duplicates if source.keeps_duplicates else []
    write_json(output / splits.PREPARED, record | {"complete": True, "duplicates": shared})
    return outcome


def shared_in_source(split: splits.Split) -> list[str]:
    """For `check`: an official split keeps its duplicates, and the two sides' encodings now hide them."""
    marker = split.val.folder.parent / splits.PREPARED
    shared = read_record(marker).get("duplicates") if marker.exists() else None
    return [f"{len(shared):,} training images are identical to validation images: {abridge(shared)}"] if shared else []


def _claim(output: Path, record: dict[str, object]) -> None:
    marker = output / splits.PREPARED
    if marker.exists():
        earlier = read_record(marker)
        for key in ("source", "size", "value_range"):
            if earlier.get(key) != record[key]:
                raise InpaintlabError(f"{output} was prepared with {key} {earlier.get(key)}, not {record[key]}")
        # Only a run that was cut short can have written an image without logging it.
        if earlier["complete"] and (logged := prepare_log.read_log(output)):
            _refuse_foreign(output, [name for name in _images_in(output) if name not in logged])
        remove_partials(output)
    else:
        require_replaceable([output / prepare_log.LOG], False, "the output")
        _refuse_foreign(output, list(_images_in(output)))
    write_json(marker, record)


def _images_in(output: Path) -> Iterator[str]:
    for side in ENCODINGS:
        for folder, _, names in os.walk(output / side):
            prefix = Path(folder).relative_to(output).as_posix()
            yield from (f"{prefix}/{name}" for name in names if name[0] != "." and name.lower().endswith(SUFFIXES))


def _refuse_foreign(output: Path, names: list[str]) -> None:
    if names:
        raise InpaintlabError(
            f"{output} holds {len(names):,} images that `inpaintlab prepare` did not write: {abridge(sorted(names))}. "
            "Move them, or use another output."
        )


def _remove_others(output: Path, kept: set[str], logged: set[str], keys: set[str]) -> None:
    """Remove what an earlier run made of images that have since gone, or gone to the other side."""
    foreign = []
    for name in set(_images_in(output)) - kept:
        side, _, rest = name.partition("/")
        if name in logged or (name.endswith(suffix := ENCODINGS[side][0]) and rest.removesuffix(suffix) in keys):
            (output / name).unlink()
            with suppress(OSError):
                os.removedirs((output / name).parent)  # As far up as they are empty.
        else:
            foreign.append(name)
    _refuse_foreign(output, foreign)


def _convert(
    item: Item, output: Path, size: int, value_range: ValueRange, earlier: Entry | None
) -> tuple[str, Entry | str]:
    """The item's key, and its entry or why it is unreadable."""
    _, encoding, options = ENCODINGS[item.side]
    target = output / item.target
    if earlier and earlier.source == item.contents and target.exists() and target.stat().st_size:
        return item.key, earlier

    def resized(at_least: int | None) -> Image.Image:
        source = io.BytesIO(item.source) if isinstance(item.source, bytes) else item.source
        return resize_shorter_side(read_photo(source, at_least, item.label, value_range), size)

    try:
        # Training images are decoded at a reduced size, so validation images are known by that too.
        versions = [resized(size)] if item.side == "train" else [resized(None), resized(size)]
    except UnreadableImage as error:
        return item.key, str(error)
    versions[0].info.clear()
    with replacing(target, durable=False) as partial:
        versions[0].save(partial, encoding, **options)
    return item.key, Entry(item.target, item.contents, [digest(version.tobytes()) for version in versions])


def _from_folders(root: Path, split_name: str, val_list: str | None, value_range: ValueRange) -> Source:
    train, val = datasets.places_folders(root, "large")
    if val and train and (train.parent != root or train.name != "train"):
        split = datasets.places365(str(root), "large", val_list)
    elif celebahq.is_layout(root):
        split = celebahq.celebahq(str(root), split_name, val_list)
    else:
        split = datasets.folder(str(root), val_list=val_list)
    split = replace(split, value_range=value_range)
    if problems := split.problems("prepare "):
        raise InpaintlabError(problems[0])
    for note in split.skipped_notes():
        logging.getLogger(__name__).info(note)

    def items(side: str) -> Iterator[Item]:
        images = split.val if side == "val" else split.listed_train
        origins = prepare_log.origins(images)
        for index, (shares_key, contents) in enumerate(zip(images.shares_key(), file_digests(images, thorough=True))):
            name, path = images.name(index), images.path(index)
            digests = f"{contents:016x}" + ("" if origins is None else f"{origins[index]:016x}")
            yield Item(path, str(path), side, name if shares_key else key_of(name), digests)

    return Source(split.rule, split.is_papers, split.keeps_duplicates, len(split.listed_train) + len(split.val), items)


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

    def items(side: str) -> Iterator[Item]:
        for shard in (shard for shard in files if side_of(shard) == side):
            batches = pyarrow.parquet.ParquetFile(shard).iter_batches(batch_size=64, columns=["image"])
            images = (image for batch in batches for image in batch["image"].to_pylist())
            for row, image in enumerate(images):
                content = (image or {}).get("bytes") or b""
                yield Item(content, f"row {row} of {shard}", side, f"{shard.stem}/{row:07}", digest(content))

    return Source("the shards' own splits", False, True, sum(file.num_rows for file in files.values()), items)
