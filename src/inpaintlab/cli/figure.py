"""`inpaintlab figure`"""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from inpaintlab import progress
from inpaintlab.config.overrides import quote, read_overrides
from inpaintlab.config.schema import Evaluate
from inpaintlab.errors import InpaintlabError
from inpaintlab.evaluation.cases import Case
from inpaintlab.evaluation.originals import build_cases, find_originals
from inpaintlab.evaluation.sources import BASELINES
from inpaintlab.images.decoding import Pixels
from inpaintlab.images.index import key_of
from inpaintlab.images.pictures import show_hole
from inpaintlab.inference.inpainter import Inpainter, load
from inpaintlab.inference.weights import is_graph, locate
from inpaintlab.launch.plan import Planner
from inpaintlab.reporting.figure import SOFTWARE, FigureRow, Zoom, draw_figure
from inpaintlab.reporting.named import named_models
from inpaintlab.runs.folder import RunFolder
from inpaintlab.storage.atomic import write_bytes
from inpaintlab.storage.ownership import holds, require_replaceable
from inpaintlab.storage.records import abridge

PHOTOS, MOST_PHOTOS, ZOOM_SIDE = 4, 24, 0.2
TEST_KEYS = ("images", "masks", "clean", "dataset", "protocol", "image_size")
MASK_KEYS = ("hole", "labels", "pair", "merge", "value_range", "allow_large_holes")


def figure(
    runs: list[str], output: Path, *, photos: str | None, labels: str | None, zoom: list[str], allow_class: str | None
) -> None:
    """Draw the same photos, filled by several models. The arguments are the command's."""
    if output.suffix.lower() not in (".pdf", ".png"):
        raise InpaintlabError(f"The output {output} must be named .pdf or .png")
    require_replaceable([output], holds(output, SOFTWARE.encode()))
    words = [word for word in runs if "=" in word and not Path(word).exists()]
    models = named_models([word for word in runs if word not in words], labels)
    trained = [source for source in models.values() if source not in BASELINES]
    inpainters = {
        source: load(source, "auto", allow_class=None if is_graph(source) else allow_class) for source in trained
    }
    if not models:
        raise InpaintlabError("Name a run, a weights file or a baseline")
    cases = _cases(words, photos, inpainters, allow_class)
    zooms = _zooms(zoom, cases)
    fills = [_filling(source, inpainters.get(source)) for source in models.values()]
    rows = [
        FigureRow([show_hole(case.image, case.hole), *(fill(case) for fill in fills), case.target], each)
        for case, each in zip(progress.bar(cases, "filling"), zooms)
    ]
    write_bytes(output, draw_figure(["Input", *models, "Original"], rows, output.suffix.lower()[1:]))
    print(f"Wrote {output} with {', '.join(case.name for case in cases)}")


def _filling(source: str, inpainter: Inpainter | None) -> Callable[[Case], Pixels]:
    def fill(case: Case) -> Pixels:
        if inpainter is None:
            return BASELINES[source](case)
        inpainter.filler.fill([(filled := case.image.copy(), case.hole)])
        return filled

    return fill


def _cases(words: list[str], photos: str | None, models: dict[str, Inpainter], allow_class: str | None) -> list[Case]:
    """The chosen cases of the test that `evaluate` would give the first model, under its last set of masks."""
    overrides, first = read_overrides(words, multirun=False), next(iter(models), None)
    if unused := [key for key in overrides.keys if key.partition(".")[0] not in (*TEST_KEYS, *MASK_KEYS)]:
        raise InpaintlabError(
            f"{unused[0]} chooses no photos or masks. `figure` takes {', '.join(TEST_KEYS + MASK_KEYS)}."
        )
    own = [
        f"checkpoint={quote(first)}" if first else "baseline=mean",
        *[f"allow_class=[{allow_class}]"] * bool(allow_class),
    ]
    settings = Planner("evaluate").compose(overrides + read_overrides(own, multirun=False)).settings
    assert isinstance(settings, Evaluate)
    folder = RunFolder.around(locate(first)) if first else None
    run = folder if folder and folder.is_run() else None
    size = settings.image_size or (models[first].image_size if first else None)
    cases = build_cases(settings, find_originals(settings, run), run, size)
    names = cases.images.names()
    if photos is None or (photos.isdecimal() and photos not in map(key_of, names)):
        indices = list(range(min(len(names), int(photos or PHOTOS))))
    else:
        indices = [_index_of(name.strip(), names) for name in photos.split(",")]
    if not 0 < len(indices) <= MOST_PHOTOS:
        raise InpaintlabError(f"--photos takes 1 to {MOST_PHOTOS} photos")
    return [case for case in cases[indices] if case.mask_set == list(cases.mask_sets)[-1]]


def _index_of(name: str, names: list[str]) -> int:
    found = [index for index, each in enumerate(names) if name in (each, key_of(each))]
    if len(found) != 1:
        raise InpaintlabError(
            f"{'Several photos are' if found else 'No photo is'} named {name}. There are {abridge(names)}."
        )
    return found[0]


def _zooms(texts: list[str], cases: list[Case]) -> list[Zoom | None]:
    if len(texts) not in (0, 1, len(cases)):
        raise InpaintlabError(f"Give --zoom once for all photos, or once for each of the {len(cases)}")
    return [_zoom(texts[number % len(texts)], case) if texts else None for number, case in enumerate(cases)]


def _zoom(text: str, case: Case) -> Zoom | None:
    if text == "none":
        return None
    if text == "hole":
        places = np.argwhere(case.hole if case.hole.any() else ~case.hole)
        y, x = (places[np.square(places - places.mean(0)).sum(1).argmin()] + 0.5) / case.hole.shape
        return Zoom(x, y, ZOOM_SIDE)
    try:
        zoom = Zoom(*map(float, text.split(",")))
        if not (all(0 <= value <= 1 for value in zoom) and zoom.side):
            raise ValueError
    except (TypeError, ValueError):
        raise InpaintlabError(
            f"--zoom is hole, none, or X,Y,SIDE from 0 to 1, such as 0.5,0.4,0.2, not {text}"
        ) from None
    return zoom
