"""Files of format version 1, written without this package. Every later release must open them.

Never change this test or `version_1.json` to make it pass: migrate the files on reading.
"""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from tests.helpers import TINY, north_up, write_picture, write_raster

PINNED = json.loads(Path(__file__).with_name("version_1.json").read_text("utf-8"))


def values(name, shape):
    """`RandomState`'s stream is frozen, so these stand for stored ones."""
    random = np.random.RandomState(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if name.endswith("num_batches_tracked"):
        return np.array(1)
    if (len(shape) < 2 and name.endswith(("weight", "running_var"))) or name.endswith(".std"):
        return (1 + random / 4).astype("float32")
    return (random * (3 / max(np.prod(shape[1:]), 9)) ** 0.5).astype("float32")


def write_model(kind, **changes):
    pinned = PINNED["models"][kind]
    shapes = (entry.split() for entry in pinned["tensors"].split(","))
    weights = {name: values(name, tuple(map(int, shape))) for name, *shape in shapes}
    metadata = PINNED["description"] | pinned["metadata"] | changes
    save_file(weights, "model.safetensors", {k: json.dumps(v) for k, v in metadata.items()})
    return "model.safetensors"


def output_of(path):
    model, _ = apis.load_model(path)
    image = 30 * values("image", (1, len(model.data_preprocessor.mean), 64, 64))
    return model(torch.from_numpy(image)).flatten()[::97][:8].tolist()


def write_dataset(root, **changes):
    manifest = PINNED["description"] | PINNED["dataset"] | changes
    mask = (np.arange(32 * 32).reshape(32, 32) % 32 < 8).astype("uint8")
    for index, tile in enumerate(manifest["tiles"]):
        name, place = f"{tile['split']}/{tile['name']}", north_up(1000 * index)
        image = np.stack([600 + index + 1000 * mask.astype("uint16")] * 3)
        write_raster(root / f"img_dir/{name}.tif", image, place)
        write_raster(root / f"aux_dir/{name}.tif", mask.astype("float32"), place)
        write_picture(root / f"ann_dir/{name}.png", mask)
    (root / "dataset.json").write_text(json.dumps(manifest))
    return root


@pytest.mark.parametrize("kind", PINNED["models"])
def test_a_model_file_gives_the_same_output(kind):
    expected = PINNED["models"][kind]["output"]
    assert np.ptp(expected) > 0.01
    assert output_of(write_model(kind)) == pytest.approx(expected, abs=1e-3)


def test_a_dataset_folder_is_sound_and_trains_and_a_model_maps_it(tmp_path):
    root = write_dataset(tmp_path / "data")
    findings = apis.check(root)
    assert not findings.problems and findings.manifest.aux.as_relief
    assert findings.class_pixels["test"].tolist() == [768, 256]
    assert apis.load_model(apis.train(TINY, root))[1].classes == ["background", "采坑"]
    (result,) = apis.predict(write_model("swdf"), root / "img_dir/test", "out").scenes
    assert sum(entry["pixels"] for entry in result.summary["classes"]) == 1024


def test_newer_versions_are_refused_by_name(tmp_path):
    with pytest.raises(InputError, match=r"model\.safetensors.*format version 3.*\nUpgrade"):
        apis.load_model(write_model("swdf", format_version=3))
    with pytest.raises(InputError, match=r"dataset\.json.*format version 3.*\nUpgrade"):
        apis.check(write_dataset(tmp_path / "data", format_version=3))
