"""`inpaintlab app`, driven in headless Chromium."""

import os
import shutil
import signal
import socket
from pathlib import Path

import numpy as np
import psutil
import pytest
from playwright.sync_api import expect, sync_playwright
from support import Command, cli, picture, pixels, save

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--no-proxy-server"]
expect.set_options(timeout=30_000)


@pytest.fixture
def app(trained):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = Command("app", *trained.values(), "--labels", "first,<b>second", "--port", port)
    command.wait_until(lambda: b"Open http" in Path(command.log.name).read_bytes())
    command.port = port
    return command


@pytest.fixture
def page(app):
    if not CHROMIUM:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS).new_page()
        page.elsewhere, own = [], f"http://127.0.0.1:{app.port}/"

        def stay_here(route):
            page.elsewhere.append(route.request.url)
            route.abort()

        page.route(lambda address: not address.startswith(own), stay_here)
        page.goto(own)
        yield page


def brush(page, start, end):
    box = page.locator("#editor canvas").bounding_box()
    page.mouse.move(box["x"] + start[0] * box["width"], box["y"] + start[1] * box["height"])
    page.mouse.down()
    page.mouse.move(box["x"] + end[0] * box["width"], box["y"] + end[1] * box["height"], steps=4)
    page.mouse.up()


def press(page, name):
    """Press Fill or Undo, and wait for other fills."""
    earlier = [patch.get_attribute("src") for patch in page.locator(".patch").all()]
    page.get_by_role("button", name=name, exact=True).click()
    page.wait_for_function(
        "old => (p => p && !old.includes(p.getAttribute('src')))(document.querySelector('.patch'))", arg=earlier
    )


def download(page, name):
    with page.expect_download() as arriving:
        page.get_by_role("button", name=f"Download {name}").click()
    arriving.value.save_as(path := Path(arriving.value.suggested_filename))
    return path


def upload(page, path):
    page.locator("#upload input[type=file]").set_input_files(path)


def test_upload_brush_fill_undo_and_download(app, page, trained):
    upload(page, photo := save(picture((800, 600)), Path("my photo.jpg")))
    expect(page.locator("#editor img")).to_have_js_property("naturalWidth", 800)
    brush(page, (0.2, 0.25), (0.4, 0.25))
    brush(page, (0.7, 0.5), (0.7, 0.8))
    press(page, "Fill")
    expect(page.locator("#results figcaption")).to_contain_text(["first", "<b>second"])
    hole = pixels(download(page, "the mask"))
    assert hole[150, 160:320].all() and hole[300:480, 560].all() and hole.mean() < 0.1

    press(page, "Undo")
    hole = pixels(mask := download(page, "the mask"))
    assert hole[150, 160:320].all() and not hole[250:].any()
    for name, run in zip(("first", "<b>second"), trained.values()):
        cli("predict", run, photo, mask, "-o", "expected.png").succeeded()
        assert download(page, name).read_bytes() == Path("expected.png").read_bytes()
    assert not np.array_equal(pixels("expected.png"), pixels(photo))

    shown = page.locator(".patch").first.get_attribute("src")
    assert page.request.get(page.url + shown).ok and not page.elsewhere
    for private in (photo.resolve(), trained["ndmal"] / "config.yaml"):
        assert page.request.get(f"{page.url}gradio_api/file={private}").status == 403
    sockets = psutil.Process(app.process.pid).net_connections()
    assert {each.laddr.ip for each in sockets} | {each.raddr.ip for each in sockets if each.raddr} == {"127.0.0.1"}
    cli("app", trained["ndmal"], "--port", app.port).refused("Choose another --port")
    app.signal(signal.SIGTERM)
    app.finish().succeeded()
    assert not Path(shown.partition("=")[2]).parents[2].exists()


@pytest.mark.parametrize(("size", "words"), [(101 * 2**20, "100"), (50, "notes.png")])
def test_a_file_that_is_too_large_or_no_photo_gets_a_message(page, size, words):
    with Path("notes.png").open("wb") as file:
        file.truncate(size)
    upload(page, "notes.png")
    expect(page.locator(".toast-body").first).to_contain_text(words)
