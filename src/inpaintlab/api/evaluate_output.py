"""An evaluation's output folder, in which nothing is lost."""

import logging
from pathlib import Path
from typing import Any

from inpaintlab.config.schema import Evaluate
from inpaintlab.errors import InpaintlabError
from inpaintlab.storage.records import DamagedRecord, read_record
from inpaintlab.storage.run_folder import RESULT_FILES, RunFolder

log = logging.getLogger(__name__)


def _earlier(output: RunFolder) -> dict[str, Any] | None:
    try:
        return read_record(output.results)
    except DamagedRecord:
        return None


def _model(evaluated: dict[str, Any]) -> str:
    return evaluated.get("weights") or evaluated.get("files") or evaluated.get("source", "a training run")


def require_same_model(output: RunFolder, evaluated: dict[str, Any]) -> None:
    """Or the same source, which has been trained further or written again."""
    earlier = (_earlier(output) or {}).get("evaluated")
    if earlier and _model(earlier) != _model(evaluated) and earlier.get("source") != evaluated["source"]:
        raise InpaintlabError(
            f"{output.path} holds the results of another model, {earlier.get('source', 'a training run')}. "
            "Choose another output, or add restart=true to set them aside."
        )


def keep_other_results(output: RunFolder, results: dict[str, Any]) -> None:
    """Only a repeat of the same test is written over."""

    def test(of: dict[str, Any]) -> list[Any]:
        bands = {name: list(group["bands"]) for name, group in of["mask_sets"].items()}
        return [_model(of["evaluated"]), of["protocol_id"], list(of["metrics"]), bands]

    if (earlier := _earlier(output)) and test(earlier) != test(results):
        log.info(f"The earlier results are set aside in {output.set_aside(RESULT_FILES)}")


def require_free(output: Path, settings: Evaluate) -> None:
    if RunFolder(output).config.exists():
        raise InpaintlabError(f"{output} is a training run, with results of its own. Choose another output.")
    for folder in (settings.images, settings.masks, settings.predictions):
        if folder and output.is_relative_to(folder):
            raise InpaintlabError(f"The output {output} lies inside {folder}, where its pictures would count as inputs")
