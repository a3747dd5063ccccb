import shutil

import numpy as np
import pytest
import rasterio
from PIL import Image

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.errors import InputError
from tests.helpers import TINY, box, mine_scene, north_up, write_layer, write_picture, write_raster


@pytest.fixture
def root(dataset, tmp_path):
    return shutil.copytree(dataset, tmp_path / "data")


@pytest.fixture
def spoilt(root):
    """Returns a word of the problem that each file now has."""
    images, masks = root / "img_dir/train", root / "ann_dir/train"
    write_picture(masks / "a_0_0.png", np.full((32, 32), 7, "uint8"))
    write_picture(masks / "a_0_32.png", 255 * np.array(Image.open(masks / "a_0_32.png")))
    write_picture(masks / "a_0_64.png", np.zeros((30, 32), "uint8"))
    write_picture(masks / "a_32_0.png", np.zeros((32, 32, 3), "uint8"))
    (masks / "a_32_32.png").unlink()
    write_raster(images / "a_32_64.tif", np.zeros((3, 32, 32), "uint16"), north_up(64, 32))
    (root / "aux_dir/val/b_0_0.tif").write_text("not a raster")
    return {
        "a_0_0.png": "beyond the 2 classes: 7",
        "a_0_32.png": "where it had foreground",
        "a_0_64.png": "is 32 x 30",
        "a_32_0.png": "not one 8-bit band",
        "a_32_32.png": "is missing",
        "a_32_64.tif": "3 band(s), not 4",
        "b_0_0.tif": "cannot be read",
    }


def test_a_sound_dataset_gets_its_shares_and_a_sheet(root, capsys):
    main(["check", str(root)])
    printed = capsys.readouterr().out
    assert printed.count("mining 12.5 %") == 3 and printed.endswith("No problems found.\n")
    sheet = np.array(Image.open(root / "contact_sheet.png").convert("RGB"), int)
    assert ((sheet[..., 2] - sheet[..., 0]) > 60).mean() > 0.01  # the mines' tint


def test_every_problem_is_listed_at_once(root, spoilt):
    problems = apis.check(root).problems
    assert len(problems) == len(spoilt)
    for name, word in spoilt.items():
        assert any(name in problem and word in problem for problem in problems), name
    with pytest.raises(SystemExit, match="7 problem"):
        main(["check", str(root)])


def test_training_stops_before_its_first_step(root, spoilt, tmp_path):
    with pytest.raises(InputError) as caught:
        apis.train(TINY, root, "run")
    assert all(name in str(caught.value) for name in spoilt) and not (tmp_path / "run").exists()


def test_damaged_pixels_and_leaks_between_splits(root):
    images = root / "img_dir"
    with rasterio.open(images / "train/a_0_0.tif") as tile:
        write_raster(images / "val/b_0_0.tif", tile.read(), north_up(1000))
        write_raster(images / "test/c_0_0.tif", tile.read() + 1, north_up(92, 60))
        write_raster(images / "test/c_0_32.tif", tile.read() + 2, north_up(96, 0))  # only touches
    cut = write_raster(
        images / "val/b_32_0.tif", np.ones((4, 32, 32), "uint16"), north_up(1000, 32)
    )
    cut.write_bytes(cut.read_bytes()[:-2000])
    unreadable, picture, ground = apis.check(root).problems
    assert "b_32_0.tif cannot be read" in unreadable
    assert all(word in picture for word in ("same picture", "a_0_0", "b_0_0"))
    assert all(word in ground for word in ("same ground", "a_32_64", "c_0_0"))


def test_a_class_with_no_pixels_and_unlisted_tiles_are_cautions(root):
    for path in root.glob("ann_dir/val/*.png"):
        write_picture(path, np.zeros((32, 32), "uint8"))
    shutil.copy(root / "img_dir/train/a_0_0.tif", root / "img_dir/train/mine.tif")
    findings = apis.check(root)
    assert not findings.problems and findings.class_pixels["val"].tolist() == [64 * 96, 0]
    assert (
        findings.cautions[0] == "val has no pixels of mining" and "mine.tif" in findings.cautions[1]
    )


def test_blocks_of_one_scene_do_not_leak_and_the_sheet_may_be_replaced(tmp_path):
    mines = [box(x, y, 8, 8) for x in range(10, 200, 40) for y in range(10, 200, 40)]
    mine_scene(tmp_path / "a.tif", mines, (200, 200))
    inputs = tmp_path / "a.tif", write_layer(tmp_path / "m.gpkg", mines), "data"
    apis.prepare(*inputs, tile=64, gap=0, classes=["$x$", "$\\frac$"])
    assert apis.check("data").problems == []
    apis.prepare(*inputs, overwrite=True)


def test_the_sheet_replaces_no_file_and_costs_no_findings(root, spoilt, tmp_path):
    with pytest.raises(InputError, match="exists"):
        apis.check(root, sheet=write_picture(tmp_path / "mine.png", np.zeros((2, 2), "uint8")))
    findings = apis.check(root, sheet="mine.png/sheet.png")
    assert len(findings.problems) == len(spoilt) and "no contact sheet" in findings.cautions[-1]
