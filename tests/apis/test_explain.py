import numpy as np
import pytest
import pywt
import torch
from PIL import Image

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.inference.explanation import explain_window
from mmseg_mining.report.figures import OUTCOMES, outcomes
from tests.helpers import box, mine_scene, write_layer


@pytest.fixture
def window():
    image = np.random.randint(500, 700, (4, 64, 64)).astype("float32")
    image[:, 8:32, 16:48] += 1000
    return image


def test_the_maps_are_their_definitions(model_file, window):
    model, _ = apis.load_model(model_file)
    found = explain_window(model, window, 1)
    spatial = model.backbone(model.data_preprocessor.normalise(torch.from_numpy(window))[None])
    levels = [level.detach().requires_grad_() for level in model.neck(spatial)]
    logits = torch.nn.functional.interpolate(model.decode_head(levels), 64, mode="bilinear")[0]
    (logits[1] - logits[0]).relu().sum().backward()
    assert list(found.grad_cams) == ["stride 4", "stride 8", "stride 16", "stride 32"]
    for cam, level in zip(list(found.grad_cams.values())[1:], levels[4:], strict=True):
        expected = torch.einsum("c,chw->hw", level.grad[0].mean((1, 2)), level[0]).relu().detach()
        np.testing.assert_allclose(
            cam * expected.max().item(), expected, atol=1e-3 * expected.max()
        )

    assert list(found.scale_weights) == ["stride 8", "stride 16", "stride 32"]
    np.testing.assert_allclose(sum(found.scale_weights.values()), 1, rtol=1e-5)
    low, high = pywt.dwt2(model.neck.wmfe[0].phi(spatial[1])[0].detach().numpy(), "haar")
    expected = np.sqrt(np.square([low, *high]).mean(1))
    np.testing.assert_allclose(list(found.wavelet_bands.values()), expected, atol=1e-4)


def test_outcomes_leave_out_what_either_side_lacks():
    found = outcomes(np.array([1, 1, 0, 0, 255, 1, 2]), np.array([1, 0, 1, 0, 1, 255, 1]), 1)
    assert {name: np.flatnonzero(where).tolist() for name, where in found.items()} == {
        "hit": [0],
        "miss": [2, 6],
        "false alarm": [1],
    }


def test_the_figure_shows_errors_where_the_labels_differ(model_file, tmp_path):
    mine_scene(tmp_path / "a.tif", [box(100, 8, 32, 24)], (50, 200), bands=4)
    labels = write_layer(tmp_path / "m.gpkg", [box(116, 8, 32, 24)])
    figure = apis.explain(model_file, "a.tif", "a.png", at=[124, 20], window=64, labels=labels)
    pixels = np.array(Image.open(figure).convert("RGB"))
    places = {name: np.nonzero((pixels == rgb).all(2))[1] for name, rgb in OUTCOMES.items()}
    assert all(len(columns) > 2000 for columns in places.values())
    assert places["false alarm"].mean() < places["hit"].mean() < places["miss"].mean()
    with pytest.raises(InputError, match="--overwrite"):
        apis.explain(model_file, "a.tif", "a.png")
    with pytest.raises(InputError, match="200 x 50"):
        apis.explain(model_file, "a.tif", "b.png", at=[20, 124])


def test_a_datasets_tile_and_its_mask(model_file, dataset):
    tile, mask = dataset / "img_dir/test/c_0_0.tif", dataset / "ann_dir/test/c_0_0.png"
    assert apis.explain(model_file, tile, "a.pdf", labels=mask).read_bytes().startswith(b"%PDF")
