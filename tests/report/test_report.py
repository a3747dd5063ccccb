"""The report, in a real browser."""

import io
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import sync_playwright

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.io.result_folder import read_summary
from tests.helpers import box, class_raster, mine_scene, write_layer

BROWSER = shutil.which("chromium") or shutil.which("google-chrome")
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
pytestmark = pytest.mark.skipif(not (BROWSER or os.environ.get("CI")), reason="needs Chromium")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=BROWSER, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Open a copy of a page that is away from its folder, and check that it needs nothing else."""

    def open_page(path):
        page, requests = browser.new_page(offline=True), []
        page.on("request", lambda request: requests.append(request.url))
        address = shutil.copy(path, tmp_path / "sent.html").as_uri()
        page.goto(address)
        assert [url for url in requests if not url.startswith("data:")] == [address]
        return page

    return open_page


def colour_at(page, x, y):
    """The colour shown at fractions of the map's width and height."""
    shot = Image.open(io.BytesIO(page.locator("image.imagery").screenshot())).convert("RGB")
    return np.array(shot.getpixel((int(x * shot.width), int(y * shot.height))), int)


def test_the_overlay_lies_on_the_mine_and_switches_off(visit, tmp_path):
    mine = [box(10, 10, 30, 20)]
    mine_scene(tmp_path / "scene.tif", mine, (100, 200))
    permits = write_layer(tmp_path / "p.gpkg", [box(30, 0, 99, 99)], name=["<b>x</b>"])
    the_map = class_raster(tmp_path / "a.tif", mine, (100, 200))
    apis.measure(the_map, "out", image=tmp_path / "scene.tif", permits=permits)
    page = visit("out/report.html")

    tinted, forest = colour_at(page, 0.07, 0.13), colour_at(page, 0.9, 0.8)
    page.get_by_label("Mapped land").uncheck()
    bare = colour_at(page, 0.07, 0.13)
    assert bare.min() > 200 > forest.max() and tinted[0] < bare[0] - 40
    assert (colour_at(page, 0.9, 0.8) == forest).all()

    bar, scene = (page.locator(name).bounding_box() for name in ("#scale-bar", "image.imagery"))
    assert "500 m" in page.locator("figure").text_content()
    assert bar["width"] / scene["width"] == pytest.approx(500 / 2000, rel=0.01)
    assert "<b>x</b>" in page.locator("#permits").inner_text() and not page.locator("td b").count()
    assert "4.00" in page.locator("#outside").inner_text()


@pytest.mark.slow
def test_the_demo_ends_with_a_report_that_says_what_made_it(visit, capsys):
    main(["demo"])
    text = visit(capsys.readouterr().out.split()[-1]).locator("body").inner_text()
    for fact in ("synthetic_scene.tif", "swdf_demo", "SYN-01", "False alarm", "0.1 ha"):
        assert fact in text
    assert read_summary(Path("demo/maps/synthetic_scene"))["scores"][0]["iou"] > 0.7


def test_change_and_estimate_pages(visit, tmp_path):
    dates = [class_raster(tmp_path / f"{n}.tif", [box(9, 9, n, 20)]) for n in (10, 30)]
    apis.change(*dates, "out")
    assert "Gained\n4.00 ha" in visit("out/report.html").locator(".figures").inner_text()
    points = apis.sample("out", "p.gpkg")
    points.assign(reference=points.map_class).to_file("p.gpkg")
    apis.estimate("out", "p.gpkg", "out")
    assert "4.00 ± 0.00" in visit("out/estimate.html").locator("#areas").inner_text()
