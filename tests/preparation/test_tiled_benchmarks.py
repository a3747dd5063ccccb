import shutil

import numpy as np
import pytest

from mmseg_mining.apis import convert
from mmseg_mining.errors import InputError
from mmseg_mining.preparation.folds import assign_folds
from tests.helpers import read_tile, write_picture


def download(root, image_name, mask_name, mining=255, size=32):
    """Two tiles a split. Returns each one's split and mask by its number."""
    truth = {}
    for number, split in enumerate(["train", "val", "test"] * 2):
        mask = np.tri(size, k=-number, dtype="uint8")
        image = np.random.randint(1, 99, (size, size, 3), "uint8") + 128 * mask[..., None]
        write_picture(root / image_name.format(split=split, n=number), image)
        write_picture(root / mask_name.format(split=split, n=number), mask * mining)
        truth[number] = split, mask
    return truth


def assert_converted(source, out, truth):
    manifest = convert("fjmine", source, out)
    assert manifest.classes == ["background", "mining"] and manifest.imagery.pixel_size == 2
    assert len(manifest.tiles) == len(truth)
    for tile in manifest.tiles:
        split, mask = truth[int(tile.name[0])]
        assert tile.split == split
        np.testing.assert_array_equal(read_tile(out, tile)[1], mask)


@pytest.mark.parametrize(
    ("image_name", "mask_name", "mining"),
    [
        ("img_dir/{split}/{n}.png", "ann_dir/{split}/{n}.png", 1),
        ("CUG/{split}/images/{n}.tif", "CUG/{split}/labels/{n}.tif", 255),
        ("{split}_img/{n}.jpg", "{split}_gt/{n}_gt.png", 255),
        ("{split}/{n}.png", "{split}/{n}_mask.png", 255),
        ("{split}/A/{n}.png", "{split}/B/{n}.png", 1),
    ],
)
def test_layouts(tmp_path, image_name, mask_name, mining):
    truth = download(tmp_path / "in", image_name, mask_name, mining)
    assert_converted(tmp_path / "in", tmp_path / "out", truth)


def test_a_zip_in_voc_layout_needs_its_lists(tmp_path):
    truth = download(tmp_path / "in", "JPEGImages/{n}.jpg", "SegmentationClass/{n}.png")
    with pytest.raises(InputError, match="which split"):
        convert("fjmine", tmp_path / "in", tmp_path / "out")
    for index, split in enumerate(["train", "val", "test"]):
        (tmp_path / f"in/{split}.txt").write_text(
            f"\ufeff{index}\r\n\r\n{index + 3}.jpg\r\n", "utf-8"
        )
    archive = shutil.make_archive(tmp_path / "fjmine", "zip", tmp_path / "in")
    assert_converted(archive, tmp_path / "out", truth)
    assert not list(tmp_path.glob(".*"))
    with pytest.raises(InputError, match="both sides"):
        assign_folds(tmp_path / "out", 2)


@pytest.mark.parametrize("form", ["indices", "palette", "rgb"])
def test_tvrsi_in_vocs_colours(tmp_path, form):
    voc = [(0, 0, 0), (128, 0, 0), (0, 128, 0), (128, 128, 0), (0, 0, 128), (128, 0, 128)]
    mask = np.random.randint(0, 6, (16, 16), "uint8")
    for split in ("train", "val", "test"):
        write_picture(tmp_path / f"{split}/images/1.jpg", np.dstack([mask * 40] * 3))
        saved = np.uint8(voc)[mask] if form == "rgb" else mask
        write_picture(tmp_path / f"{split}/labels/1.png", saved, voc * (form == "palette"))
        shutil.make_archive(tmp_path / f"in/{split}", "zip", tmp_path / split)
    manifest = convert("tvrsi", tmp_path / "in", tmp_path / "out")
    assert manifest.classes[3:5] == ["drainage", "road"] and manifest.aux is None
    assert sorted(tile.split for tile in manifest.tiles) == ["test", "train", "val"]
    for tile in manifest.tiles:
        np.testing.assert_array_equal(read_tile(tmp_path / "out", tile)[1], mask)
