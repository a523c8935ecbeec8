"""`inpaintlab figure`"""

from pathlib import Path

import numpy as np
import pytest
from support import box_mask, cli, picture, pixels, save

import inpaintlab
from inpaintlab.reporting import figure

SIDE, GAP, HEADER = 256, 4, 32


@pytest.fixture
def given():
    for name in "abc":
        save(picture((SIDE, SIDE), ord(name)), Path(f"photos/{name}.png"))
        save(box_mask((SIDE, SIDE), (40, 30, 100, 90)), Path(f"masks/{name}.png"))
    return "images=photos", "masks=masks", "image_size=256"


def panel(row, column):
    return pixels("f.png")[HEADER + row * (SIDE + GAP) :, column * (SIDE + GAP) :, :3][:SIDE, :SIDE].astype(int)


def test_each_panel_is_that_runs_fill_of_that_photo_in_the_order_asked(trained, given):
    runs = trained["ndmal"], trained["mswtn"]
    cli("figure", *runs, "mean", *given, "--photos", "c,a.png", "-o", "f.png").succeeded()
    assert pixels("f.png").shape[:2] == (HEADER + 2 * SIDE + GAP, 5 * SIDE + 4 * GAP)
    for row, name in enumerate("ca"):
        photo, hole = pixels(f"photos/{name}.png"), pixels(f"masks/{name}.png") > 0
        assert np.abs(panel(row, 4) - photo).max() <= 1 and (panel(row, 0)[hole] == 255).all()
        for column, run in enumerate(runs, start=1):
            assert np.abs(panel(row, column) - inpaintlab.load(run)(photo, hole)).max() <= 1


def test_an_inset_shows_its_square_in_the_far_corner(given):
    photo = pixels("photos/a.png")
    photo[19:83, 19:83] = 0, 200, 0
    save(photo, Path("photos/a.png"))
    cli("figure", "mean", *given, "--photos", "1", "--zoom", "0.2,0.2,0.2", "-o", "f.png").succeeded()
    assert (panel(0, 2)[150:248, 150:248] == (0, 200, 0)).all()


def test_a_run_alone_gives_its_own_test_and_a_pdf_is_replaced_only_if_ours(trained):
    for _ in range(2):
        output = (
            cli("figure", trained["ndmal"], "--labels", r"$\bad{", "--zoom", "hole", "-o", "f.pdf").succeeded().output
        )
    assert output.count(".png") == 4 and Path("f.pdf").read_bytes().startswith(b"%PDF")
    Path("paper.pdf").write_bytes(b"%PDF mine")
    cli("figure", trained["ndmal"], "-o", "paper.pdf").refused("would be replaced")


def test_labels_stand_over_their_columns():
    rows = [figure.FigureRow([np.zeros((SIDE, SIDE, 3), np.uint8)] * 2, None)]
    Path("f.png").write_bytes(figure.draw_figure(["", "ours"], rows, "png"))
    header = pixels("f.png")[:HEADER, :, 0]
    assert header[:, :SIDE].min() == 255 and header[:, SIDE:].min() < 50


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--photos z", "No photo is named z"),
        ("--photos 0", "1 to 24"),
        ("--labels a,b", "needs 1 different labels"),
        ("--zoom 2,0,1", "--zoom is"),
        ("--zoom hole --zoom none", "once for each of the 3"),
        ("steps=3", "chooses no photos"),
        ("-o f.svg", ".pdf or .png"),
    ],
)
def test_bad_options_are_refused(given, options, words):
    cli("figure", "mean", *given, "-o", "f.png", *options.split()).refused(words)
