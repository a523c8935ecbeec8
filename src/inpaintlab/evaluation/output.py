"""An evaluation's output folder, in which nothing is lost."""

import logging
from pathlib import Path
from typing import Any

from inpaintlab.config.schema import Evaluate
from inpaintlab.errors import InpaintlabError
from inpaintlab.runs.folder import RESULT_FILES, RunFolder
from inpaintlab.storage.ownership import holds, matching, require_apart, require_replaceable
from inpaintlab.storage.records import DamagedRecord, read_record

INPUT_FOLDERS = ("inputs/images", "inputs/masked", "inputs/masks")

log = logging.getLogger(__name__)


def written_folders(settings: Evaluate) -> list[str]:
    """The subfolders of its output into which an evaluation writes pictures."""
    return [*(["pictures"] if settings.source else ()), *(INPUT_FOLDERS if settings.write_inputs else ())]


def require_usable_output(settings: Evaluate) -> None:
    """Raise if the results would replace somebody's files or lie among the folders that the settings name."""
    output = RunFolder(settings.folder)
    if output.is_run():
        raise InpaintlabError(f"{output.path} is a training run, with results of its own. Choose another output.")
    named = (
        Path(source) for source in (settings.images, settings.masks, settings.clean, settings.predictions) if source
    )
    require_apart(output.path, written_folders(settings), filter(Path.is_dir, named))
    has_results = holds(output.results, b'"format_version"', b'"protocol_id"')
    has_table = holds(output.per_image, b"image,mask_set,hole_ratio")
    if settings.source:
        require_replaceable(
            [output.results], has_results or (holds(output.results) and not output.results.stat().st_size)
        )
        require_replaceable([output.per_image], has_table)
        require_replaceable(matching(output.path, RESULT_FILES), has_results or has_table)


def require_same_model(output: RunFolder, evaluated: dict[str, Any]) -> None:
    """Raise if `output` holds results of a different model.

    Results from the same path are allowed, so that a run can be scored again after more training.
    """
    earlier = (_earlier(output) or {}).get("evaluated")
    if earlier and _model(earlier) != _model(evaluated) and earlier.get("source") != evaluated["source"]:
        raise InpaintlabError(
            f"{output.path} holds the results of another model, {earlier.get('source', 'a training run')}. "
            "Choose another output, or add restart=true to set them aside."
        )


def keep_other_results(output: RunFolder, results: dict[str, Any]) -> None:
    """Set the earlier results aside, unless the new ones only repeat their test."""

    def test(of: dict[str, Any]) -> list[Any]:
        bands = {name: list(group["bands"]) for name, group in of["mask_sets"].items()}
        return [_model(of["evaluated"]), of["protocol_id"], list(of["metrics"]), bands]

    if (earlier := _earlier(output)) and test(earlier) != test(results):
        log.info(f"The earlier results are set aside in {output.set_aside(matching(output.path, RESULT_FILES))}")


def _earlier(output: RunFolder) -> dict[str, Any] | None:
    try:
        return read_record(output.results)
    except DamagedRecord:
        return None


def _model(evaluated: dict[str, Any]) -> str:
    return evaluated.get("weights") or evaluated.get("files") or evaluated.get("source", "a training run")
