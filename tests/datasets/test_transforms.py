import numpy as np
import pytest
from scipy.ndimage import center_of_mass

from mmseg_mining.datasets import (
    FolderDataset,
    LoadRaster,
    RandomDihedral,
    RandomRadiometry,
    RandomZoom,
)
from mmseg_mining.errors import InputError
from tests.helpers import write_raster


def test_the_loader_keeps_values_and_band_order(tmp_path):
    array = np.random.randint(1, 65_535, (4, 6, 5)).astype("uint16")
    results = LoadRaster()({"img_path": write_raster(tmp_path / "a.tif", array)})
    np.testing.assert_array_equal(results["img"], array.transpose(1, 2, 0))


@pytest.mark.parametrize("bands", [1, 3, 10])
def test_colour_jitter_is_the_same_in_any_units(bands):
    reflectance = np.random.uniform(0.05, 0.4, (16, 16, bands)).astype("float32")
    reflectance[0] = np.nan
    results = []
    for scale in (1, 60_000):
        np.random.seed(1)
        results.append(RandomRadiometry()({"img": reflectance * scale})["img"] / scale)
    np.testing.assert_allclose(*results, atol=1e-6)
    np.testing.assert_array_equal(np.isnan(results[0]), np.isnan(reflectance))
    assert 0 < np.nanmean(np.abs(results[0] - reflectance)) < 0.4


def test_the_second_modality_gets_one_gain_a_band_and_no_offset():
    stack = np.random.uniform(-50, 50, (8, 8, 5)).astype("float32")
    jitter = RandomRadiometry(aux_gain=3)
    changed = np.stack([jitter({"img": stack, "image_bands": 3})["img"] for _ in range(300)])
    gains = changed[..., 3:] / stack[..., 3:]
    np.testing.assert_allclose(gains / gains[:, :1, :1], 1, rtol=1e-5)
    assert 1 / 8 < gains.min() < 1 / 4 and 4 < gains.max() < 8
    assert 2 < (gains[..., 0] / gains[..., 1]).max() < 4


def test_no_jitter_changes_nothing():
    image = np.random.uniform(-500, 60_000, (4, 4, 5)).astype("float32")
    np.testing.assert_array_equal(
        RandomRadiometry(0, 0, 0, 0, 0, 0, 0)({"img": image})["img"], image
    )


@pytest.mark.parametrize("bands", [1, 10])
@pytest.mark.parametrize("transform", [RandomZoom(), RandomDihedral()])
def test_masks_move_with_the_image(transform, bands):
    mask = np.pad(np.ones((21, 13), "uint8"), [(5, 30), (17, 10)])
    shifts = []
    for _ in range(50):
        image = np.dstack([mask * np.float32(60_000)] * bands)
        results = transform({"img": image, "mask": mask, "seg_fields": ["mask"]})
        assert results["img"].shape == (*results["img_shape"], bands)
        shifts.append(np.subtract(*map(center_of_mass, (results["img"][..., -1], results["mask"]))))
    assert np.abs(shifts).max() < 0.6 and np.abs(np.mean(shifts, 0)).max() < 0.1


def test_all_eight_orientations_occur():
    image = np.arange(4.0).reshape(2, 2, 1)
    assert len({RandomDihedral()({"img": image})["img"].tobytes() for _ in range(100)}) == 8


def test_a_folder_that_is_no_dataset_is_named(tmp_path):
    with pytest.raises(InputError, match="mmseg-mining prepare"):
        FolderDataset(tmp_path, "train")
