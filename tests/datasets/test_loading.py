import numpy as np
import pytest
from mmseg.registry import DATASETS

from mmseg_mining.datasets.loading import LoadCrop
from mmseg_mining.io.dataset_folder import read_mask
from mmseg_mining.io.scene import read_tile

pytestmark = pytest.mark.usefixtures("registered")


def cropping(dataset, zoom, size, most=1.0):
    pipeline = [
        {"type": "LoadRaster"},
        {"type": "LoadAnnotations"},
        {"type": "RandomZoom", "ratio_range": (zoom, zoom)},
        {"type": "RandomCrop", "crop_size": size, "cat_max_ratio": most},
    ]
    settings = {"data_root": dataset, "split": "train", "with_aux": True, "pipeline": pipeline}
    built = DATASETS.build({"type": "FolderDataset", **settings})
    assert [type(step) for step in built.pipeline.transforms] == [LoadCrop]
    return built


def test_a_crop_is_a_window_of_the_tile_its_second_modality_and_its_mask(dataset):
    places = set()
    for _ in range(30):
        sample = cropping(dataset, 1, (20, 9))[0]
        tile = np.concatenate([read_tile(sample[key]) for key in ("img_path", "aux_path")])
        views = np.lib.stride_tricks.sliding_window_view(tile, (20, 9), (1, 2))
        ((row, col),) = np.argwhere(
            (views == sample["img"].transpose(2, 0, 1)[:, None, None]).all((0, 3, 4))
        )
        expected = read_mask(sample["seg_map_path"])[row : row + 20, col : col + 9]
        np.testing.assert_array_equal(sample["gt_seg_map"], expected)
        places.add((row, col))
    assert len(places) > 20


@pytest.mark.parametrize(("zoom", "side"), [(0.5, 16), (1.5, 40), (2, 40)])
def test_a_zoomed_crop_keeps_its_mask_on_its_mine(dataset, zoom, side):
    for _ in range(10):
        sample = cropping(dataset, zoom, (40, 40))[0]
        assert sample["img"].shape == (side, side, 6) and sample["image_bands"] == 4
        assert ((sample["img"][..., 0] > 1100) != sample["gt_seg_map"]).mean() < 0.04


def test_crops_of_one_class_are_passed_over(dataset):
    def mixed(most):
        samples = cropping(dataset, 1, (8, 8), most)
        return np.mean([0 < samples[0]["gt_seg_map"].mean() < 1 for _ in range(60)])

    assert mixed(1.0) < 0.6 < 0.9 < mixed(0.99)
