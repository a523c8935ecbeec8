"""The models that a command line names, each with a short label."""

from collections.abc import Sequence

from inpaintlab.errors import InpaintlabError
from inpaintlab.reporting.gather import find_folders
from inpaintlab.runs.folder import RunFolder
from inpaintlab.runs.record import settings_of
from inpaintlab.storage.ownership import local_path

MOST_MODELS = 16


def named_models(sources: Sequence[str], labels: str | None = None) -> dict[str, str]:
    """Map a label to each source, in order. A sweep's folder stands for its runs.

    `labels` has one for each, between commas. By default a run has its `name`, and anything else its file's name.
    """
    found = [each for source in sources for each in _runs_in(source)]
    if len(found) > MOST_MODELS:
        raise InpaintlabError(f"{len(found):,} models are over the limit of {MOST_MODELS}. Name fewer runs.")
    if labels is not None:
        given = [label.strip() for label in labels.split(",")]
        if not len(found) == len(given) == len(set(given)):
            raise InpaintlabError(f"--labels needs {len(found)} different labels, one for each of {', '.join(found)}")
        return dict(zip(given, found))
    names = list(map(_name_of, found))
    return {name if names.count(name) == 1 else source: source for name, source in zip(names, found)}


def _runs_in(source: str) -> list[str]:
    path = local_path(source)
    if not path.is_dir() or RunFolder(path).weights.exists():
        return [source]
    if runs := [str(folder) for folder in find_folders([path]) if RunFolder(folder).weights.exists()]:
        return runs
    raise InpaintlabError(f"{source} holds no run that has weights")


def _name_of(source: str) -> str:
    folder = RunFolder(local_path(source))
    return (folder.is_run() and settings_of(folder).name) or folder.path.resolve().name
