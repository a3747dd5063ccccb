import pytest

from mmseg_mining import apis
from tests.helpers import TINY, box, mine_scene, threshold_model, write_layer


def test_mines_and_false_sites_count_once_across_tiles(tmp_path):
    found, missed, grazed = box(20, 20, 30, 30), box(70, 10, 12, 12), box(70, 60, 20, 20)
    tiny_mine, lake, speck = box(5, 80, 9, 9), box(25, 58, 20, 12), box(55, 85, 5, 5)
    mine_scene("images/test.tif", [found, box(70, 60, 4, 20), lake, speck], (96, 96))
    mine_scene("images/train.tif", [other := box(1010, 10, 30, 30)], col=1000)
    labels = write_layer("mines.gpkg", [found, missed, grazed, tiny_mine, other])
    apis.prepare("images", labels, "data", tile=32, test=["test.*"], split="1:0:1")
    scores = apis.test(TINY, threshold_model("model.safetensors"), "data")
    assert scores["MinesFound"] == pytest.approx(100 / 3)
    assert scores["FalseSites"] == pytest.approx(100 / 0.96**2, rel=0.002)
