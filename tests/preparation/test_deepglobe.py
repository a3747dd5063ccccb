import numpy as np
import pytest

from mmseg_mining.apis import convert
from mmseg_mining.errors import InputError
from tests.helpers import read_tile, write_picture

ROAD = np.eye(16, dtype="uint8")


@pytest.fixture
def download(tmp_path):
    for number in range(20):
        write_picture(tmp_path / f"in/train/{number}_sat.jpg", np.full((16, 16, 3), 90, "uint8"))
        write_picture(tmp_path / f"in/train/{number}_mask.png", np.dstack([ROAD * 230 + 20] * 3))
    write_picture(tmp_path / "in/valid/99_sat.jpg", np.zeros((16, 16, 3), "uint8"))
    return tmp_path / "in"


def test_impure_masks_and_images_without_any(download, tmp_path):
    manifest = convert("deepglobe", download, tmp_path / "out")
    assert [len(manifest.tiles_of(split)) for split in ("train", "val", "test")] == [18, 1, 1]
    np.testing.assert_array_equal(read_tile(tmp_path / "out", manifest.tiles[0])[1], ROAD)


def test_the_land_cover_challenge_is_refused(download, tmp_path):
    write_picture(download / "train/3_mask.png", np.full((16, 16, 3), [255, 255, 0], "uint8"))
    with pytest.raises(InputError, match="land-cover"):
        convert("deepglobe", download, tmp_path / "out")
