import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from tests.helpers import ROOT, mmseg_folder, read_tile, write_picture


def change_masks(root, change):
    for path in root.glob("ann_dir/*/*"):
        write_picture(path, change(np.array(Image.open(path))).astype("uint8"))


@pytest.mark.parametrize(
    "layout",
    [{}, {"images": "images", "masks": "annotations", "splits": ("training", "validation")}],
)
def test_pixels_splits_and_the_ignore_value_are_kept(tmp_path, layout):
    root = mmseg_folder(tmp_path / "set", **layout)
    manifest = apis.convert("mmseg", root, "data")
    assert manifest.classes == ["background", "mining"] and not apis.check("data").problems
    assert [tile.split for tile in manifest.tiles] == ["train"] * 4 + ["val"] * 4
    for tile in manifest.tiles:
        image, mask, _ = read_tile(Path("data"), tile)
        source = root / tile.source
        np.testing.assert_array_equal(np.moveaxis(image, 0, 2), Image.open(source))
        (original,) = (path for path in root.rglob(source.name) if path != source)
        np.testing.assert_array_equal(mask, Image.open(original))
        assert (mask[0] == 255).all()


def test_a_preview_beside_the_folders_is_passed_over(tmp_path):
    root = mmseg_folder(tmp_path / "set")
    write_picture(root / "preview.png", np.zeros((20, 30, 3), "uint8"))
    assert len(apis.convert("mmseg", root, "data").tiles) == 8


def test_255_is_ignored_even_in_a_mask_with_no_mine(tmp_path):
    root = mmseg_folder(tmp_path / "set")
    write_picture(root / "ann_dir/train/train0.png", np.eye(64, dtype="uint8") * 255)
    assert apis.convert("mmseg", root, "data").tiles[0].class_pixels == [64 * 63, 0]


def test_lists_of_names_give_the_splits_and_unlabelled_tests_are_left_out(tmp_path):
    root = mmseg_folder(tmp_path / "set", splits=[""])
    for split, names in {"train": "0\r\n1\r\n", "val": "2", "test": "3\n"}.items():
        (root / f"{split}.txt").write_text(names, "utf-8-sig")
    (root / "ann_dir/3.png").unlink()
    with pytest.warns(UserWarning, match="1 test picture"):
        assert [x.split for x in apis.convert("mmseg", root, "data").tiles] == [
            "train",
            "train",
            "val",
        ]


@pytest.mark.parametrize(
    ("change", "value_map"),
    [
        (lambda mask: (mask == 1) * 255, "255=1"),
        (lambda mask: np.where(mask == 255, 255, mask + 1), "1=0,2=1"),
        (lambda mask: np.where(mask == 255, 99, mask), "99=ignore"),
    ],
)
def test_values_that_may_mean_something_else_are_asked_about(tmp_path, change, value_map):
    root = mmseg_folder(tmp_path / "set")
    mines = apis.convert("mmseg", root, "plain").class_pixels("train")[1]
    change_masks(root, change)
    with pytest.raises(InputError, match="--value-map"):
        apis.convert("mmseg", root, "data")
    assert (
        apis.convert("mmseg", root, "data", value_map=value_map).class_pixels("train")[1] == mines
    )


def test_a_config_brings_its_names_and_its_reading_of_the_masks(tmp_path):
    plain = apis.convert("mmseg", mmseg_folder(tmp_path / "pictures"), "plain")
    change_masks(tmp_path / "pictures", lambda mask: mask + 1)  # 255 wraps round to 0
    shutil.copy(ROOT / "tests/stock_config.py", "stock.py")
    setting = "dict(dataset=dict(reduce_zero_label=True))"
    Path("zero.py").write_text(
        f"_base_ = ['stock.py']\ntrain_dataloader = test_dataloader = {setting}"
    )
    manifest = apis.convert("mmseg", "zero.py", "data")
    assert (manifest.classes, manifest.palette[0]) == (["forest", "pit"], [0, 90, 0])
    assert manifest.class_pixels("train") == plain.class_pixels("train")
    assert manifest.class_pixels("test") == plain.class_pixels("val")
