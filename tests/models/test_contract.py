"""What every model must do. A new kind joins by an entry in `tiny.KINDS`."""

from importlib.util import find_spec

import pytest
import torch

from mmseg_mining import apis
from mmseg_mining.io.model_file import ModelCard, write_model_file
from mmseg_mining.io.stored import Imagery
from mmseg_mining.models.devices import move_to
from mmseg_mining.models.folding import fold_norms
from mmseg_mining.models.layers.norm import allow_batch_of_one
from tests.models.tiny import KINDS, assert_trains, batch, build, config_of

pytestmark = [pytest.mark.usefixtures("registered"), pytest.mark.parametrize("kind", KINDS)]


def logits(model, data):
    return model.eval().test_step(data)[0].seg_logits.data


@pytest.mark.parametrize(
    ("bands", "classes", "size"), [(1, 2, (1, 7)), (4, 5, (33, 65)), (10, 2, (97, 31))]
)
def test_any_bands_classes_and_size_in_a_batch_of_one(kind, bands, classes, size):
    model = build(kind, bands, classes)
    allow_batch_of_one(model)  # as the runner does
    assert_trains(model, batch(1, bands, size, classes))
    assert logits(model, batch(1, bands, size, classes)).shape == (classes, *size)


def test_padding_does_not_shift_the_prediction(kind):
    model, data = build(kind).eval(), batch(size=(41, 57))
    divisor = model.data_preprocessor.size_divisor
    padded = torch.nn.functional.pad(data["inputs"][0], (0, -57 % divisor, 0, -41 % divisor))
    expected = model.predict(padded[None])[0].seg_logits.data[:, :41, :57]
    torch.testing.assert_close(logits(model, data), expected, rtol=1e-3, atol=1e-4)


def test_nodata_counts_as_the_mean(kind):
    model, with_nan, with_mean = build(kind), batch(), batch()
    with_mean["inputs"][0] = with_nan["inputs"][0].clone()
    with_nan["inputs"][0][:, :9], with_mean["inputs"][0][:, :9] = torch.nan, 0
    torch.testing.assert_close(logits(model, with_nan), logits(model, with_mean))


def test_mixed_precision(kind):
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains(build(kind), batch(2))


@pytest.mark.slow
def test_its_model_file_loads_and_exports(kind, tmp_path):
    model, data, path = build(kind), batch(), tmp_path / "model.safetensors"
    assert_trains(model, batch(2))  # which moves the running statistics
    imagery = Imagery([1, 2, 3], [None] * 3, 3, "float32", [[-2, 2]] * 3, [0] * 3, [1] * 3, None)
    card = ModelCard(config_of(kind), ["a", "b"], [[0, 0, 0]] * 2, imagery, None, 32, {})
    write_model_file(path, {k: v.contiguous().numpy() for k, v in model.state_dict().items()}, card)
    loaded, _ = apis.load_model(path)
    torch.testing.assert_close(logits(loaded, data), logits(model, data), rtol=1e-3, atol=1e-4)
    # SWDF-Net's export has tests of its own, and the teacher's scans are the student's.
    if find_spec("onnxscript") and kind not in ("swdf", "mplnet_teacher"):
        assert apis.export(path).difference < 1e-3


def test_what_speeds_it_up_keeps_its_results(kind):
    model, data = build(kind), batch(size=(224, 160))
    assert_trains(model, batch(2))  # which moves the running statistics
    with torch.no_grad():
        expected = logits(model, data)
        quick = move_to(fold_norms(model), torch.device("cpu"))
        torch.testing.assert_close(logits(quick, data), expected, rtol=1e-3, atol=1e-4)
