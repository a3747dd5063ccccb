"""ONNX. That every kind of model exports is part of tests/models/test_contract.py."""

from pathlib import Path

import numpy as np
import pytest

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.inference.backends import OnnxBackend
from tests.helpers import ROOT, box, mine_scene, read_band

pytestmark = pytest.mark.slow

onnx = pytest.importorskip("onnx")


@pytest.fixture(scope="module")
def exported(model_file, tmp_path_factory):
    return apis.export(model_file, tmp_path_factory.mktemp("onnx") / "矿.onnx").path


def test_it_has_standard_operators_a_free_batch_the_classes_and_no_paths(exported):
    model = onnx.load(exported)
    onnx.checker.check_model(model)
    assert [entry.domain for entry in model.opset_import] == [""] and not model.functions
    assert sum(node.op_type == "Scan" for node in model.graph.node) > 0
    shape = model.graph.input[0].type.tensor_type.shape.dim
    assert [size.dim_param or size.dim_value for size in shape] == ["batch", 4, 32, 32]
    assert {p.key: p.value for p in model.metadata_props}["classes"] == '["background", "mining"]'
    assert str(ROOT).encode() not in exported.read_bytes()


def test_predict_gives_the_model_files_map(exported, model_file, tmp_path):
    mine_scene(tmp_path / "scene.tif", [box(20, 20, 48, 40)], (70, 90), bands=4)
    for model, out in ((exported, "onnx"), (model_file, "torch")):
        apis.predict(model, "scene.tif", out)
    found, wanted = (read_band(f"{out}/scene/probability.tif", 2) for out in ("onnx", "torch"))
    assert wanted.max() > 70 and np.abs(found.astype(int) - wanted).max() <= 1
    with pytest.raises(InputError, match="exported for 32 pixels"):
        apis.predict(exported, "scene.tif", "other", window=64)


def test_an_export_that_disagrees_is_not_kept(exported, model_file, monkeypatch):
    def copy(path, *_):
        path.write_bytes(exported.read_bytes())

    monkeypatch.setattr("mmseg_mining.inference.export.write_onnx", copy)
    run = OnnxBackend.__call__
    monkeypatch.setattr(OnnxBackend, "__call__", lambda *given: run(*given) + 2e-3)
    with pytest.raises(InputError, match=r"0\.002 apart"):
        apis.export(model_file, "bad.onnx")
    assert not list(Path().iterdir())


def test_existing_and_foreign_files_are_named(exported, model_file, tmp_path):
    with pytest.raises(InputError, match="--overwrite"):
        apis.export(model_file, exported)
    (tmp_path / "text.onnx").write_text("not a model")
    with pytest.raises(InputError, match=r"text\.onnx: cannot be read as ONNX"):
        OnnxBackend(tmp_path / "text.onnx")
