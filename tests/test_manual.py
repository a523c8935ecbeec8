"""Runs the manual as a reader would: each page from the top, in a folder of its own, at tiny size.

A block is left out only if it begins with a comment that says what it needs.
"""

import re
import shlex
import shutil
import signal
from pathlib import Path

import pytest
from manual import NAMED_FILE, from_this_folder, write_files
from support import ROOT, box_mask, cli, picture, read_json, save, slow

from inpaintlab.config.reference import COMMANDS, as_page, settings_of

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("experiments/*/*.md")]
# These have tests that also check their results.
FOLLOWED_ELSEWHERE = {"extending": "test_extending.py", "methods": "training/test_own_module.py"}
SMALL = "size=tiny", "image_size=32", "batch_size=2", "steps=2", "val_every=2", "vgg=vgg16", "test_images=4"
CTRL_C = "+callbacks.stop._target_=parts.SignalAt", "+callbacks.stop.step=1"


def blocks_in(page):
    text = re.sub(NAMED_FILE, "", page.read_text(), flags=re.DOTALL)
    return [
        block
        for block in re.findall(r"```(sh|python)\n(.*?)```", text, re.DOTALL)
        if not block[1].startswith("# Needs ")
    ]


def run_line(line):
    program, *words = shlex.split(line, comments=True)
    if line == "export PYTHONPATH=.":
        return
    assert program == "inpaintlab", line
    is_small = words[0] not in ("train", "check") or "experiment=smoke" in words or "size=tiny" in words
    words += [] if is_small else SMALL
    if "Press Ctrl-C" in line:
        assert cli(*words, *CTRL_C, setup=from_this_folder).code == 128 + signal.SIGTERM
    else:
        cli(*words, setup=from_this_folder).succeeded()


def pages_to_follow():
    for page in (page for page in PAGES if blocks_in(page) and page.stem not in FOLLOWED_ELSEWHERE):
        yield page if page.stem in ("README", "tutorial", "removal", "other-models") else slow(page)


@pytest.mark.parametrize("page", list(pages_to_follow()), ids=lambda page: page.stem)
def test_a_page_can_be_followed(page, photos, trained, monkeypatch):
    for name in ("photos", "clean"):
        shutil.copytree(photos, name)
    for photo in Path("photos").glob("*/*"):
        save(box_mask(), "objects" / photo.relative_to("photos"))
    save(picture(), Path("photo.jpg"))
    save(box_mask(), Path("mask.png"))
    text = page.read_text()
    if "run_dir=runs/mine" not in text:
        shutil.copytree(trained["ndmal"], "runs/mine")
    write_files(text)
    monkeypatch.syspath_prepend(".")
    for language, block in blocks_in(page):
        if language == "python":
            exec(block, {})
        for line in block.replace("\\\n", "").splitlines() if language == "sh" else ():
            if "dataset=shards" not in line:  # See test_extending.py.
                run_line(line)
    if page.stem == "tutorial":
        assert len(read_json("runs/mine/provenance.json")["starts"]) == 2 and Path("filled.png").exists()
        assert all(name in Path("runs/report/report.md").read_text() for name in ("my_net", "lama", "biharmonic"))


def anchors_of(page):
    titles = re.findall(r"(?m)^#+ (.*)", re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL))
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_no_link_is_broken(page):
    for path, anchor in re.findall(r"\]\((?!https://)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors_of(target)), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert not [
        page.name for page in ROOT.glob("docs/*.md") if f"(docs/{page.name}" not in (ROOT / "README.md").read_text()
    ]


def test_the_page_of_settings_is_current_and_explains_every_key():
    assert (ROOT / "docs/settings.md").read_text() == as_page(), "Run `make docs`."
    for command, schema in COMMANDS.items():
        derived = {"sums_stages", "avoided_masks"} | ({"labels"} if command != "evaluate" else set())
        assert set(schema.model_fields) - {setting.key for setting in settings_of(command)} <= derived


def test_help_has_the_same_explanations():
    shown = " ".join(cli("evaluate", "--help").succeeded().output.split())
    assert "merge=false Join each photo's masks into one hole." in shown
