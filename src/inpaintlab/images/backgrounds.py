"""Finding a mask's background: black where there is any, else the colour that lies around it."""

import numpy as np
from numpy.typing import NDArray

from inpaintlab.images.marks import CONTRAST, Sheet, border
from inpaintlab.images.mask_rule import choose_labels, option

BLACK, WHITE = 64, 224  # No channel of black lies above the first, and none of white below the second.
OWNS_THE_BORDER = 0.9


def background_of(sheet: Sheet, hole: str) -> tuple[NDArray, bool]:
    """The background's colour, and whether it is paper: a light sheet on which all else is paint."""
    values, (low, high) = sheet.values, sheet.range
    is_grey, is_crisp = values.ndim == 2, sheet.is_crisp
    scale = 257 if high > 255 else 1
    darkest, has_two = sheet.darkest(), sheet.has_two_colours
    has_black = darkest.max() <= (0 if is_crisp and not (has_two and high - low >= CONTRAST) else BLACK * scale)
    if is_grey and has_black and (has_two or (not is_crisp and hole == "white")):
        return darkest, False

    rim = border(values).reshape(-1, 1 if is_grey else 3)
    is_white = rim.min(1) >= WHITE * scale
    is_vivid = not is_grey and darkest.max() >= 160  # Such a colour is paint, and hardly ever a background.
    is_told = hole == "black" and high >= WHITE * scale and not has_black
    if is_told or is_white.mean() > (0.2 if is_vivid else 0.5):
        brightest = values[np.unravel_index(sheet.grey.argmax(), sheet.grey.shape)]
        paper = _most_frequent(rim[is_white]) if is_white.any() else brightest
        if has_black and hole == "white" and is_grey:
            raise ValueError(
                "it has black, white and grey areas, and white lies around them, so either could be the background; "
                f"choose {option('hole', 'black')} for all but white, or {choose_labels(sheet)}"
            )
        if has_black and hole == "white" and not is_grey and np.ptp(values, axis=2).max() <= BLACK:
            return darkest, False  # Black and white, with a tint.
        return paper.reshape(darkest.shape), True
    if has_black:
        return darkest, False

    common = _most_frequent(rim).reshape(darkest.shape)
    share = (border(sheet.distance(common)) <= (0 if is_crisp else CONTRAST // 2 * scale)).mean()
    is_light = sheet.grey[sheet.distance(common) == 0][0] > (low + high) / 2
    if share >= OWNS_THE_BORDER:
        return common, bool(is_light)
    if (has_two or not is_crisp) and high - low >= CONTRAST and is_white.mean() <= 1 - OWNS_THE_BORDER:
        return darkest, False
    all_but_white = f"choose {option('hole', 'black')} for all but white, or " if is_white.any() else ""
    raise ValueError(f"it has no black, and no colour lies all around it; {all_but_white}{choose_labels(sheet)}")


def _most_frequent(colours: NDArray) -> NDArray:
    distinct, counts = np.unique(colours, axis=0, return_counts=True)
    return distinct[counts.argmax()]
