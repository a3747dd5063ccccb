"""What makes `predict` quick must leave its map as it was: parts, an AOI and half precision."""

from pathlib import Path

import numpy as np
import pytest

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.inference import planning
from mmseg_mining.inference.backends import TorchBackend
from mmseg_mining.io import parts
from mmseg_mining.io.scene import Scene
from tests.helpers import (
    ROOT,
    box,
    hectares,
    mine_scene,
    north_up,
    read_band,
    threshold_model,
    write_layer,
    write_raster,
)
from tests.scripts import run

MINES = [box(20, 20, 48, 40), box(80, 104, 32, 74)]


@pytest.fixture
def windows(monkeypatch):
    """The side of each window that is computed, and whether that is in half precision."""
    seen, call = [], TorchBackend.__call__

    def record(self, batch, in_half=False):
        seen.extend([(batch.shape[-1], in_half)] * len(batch))
        return call(self, batch, in_half)

    monkeypatch.setattr(TorchBackend, "__call__", record)
    return seen


def percent(result):
    return read_band(result.folder / "probability.tif", 2)


@pytest.mark.parametrize("size", [10, 4, 23])
def test_the_map_is_the_same_in_any_parts(model_file, monkeypatch, size):
    mine_scene("a.tif", MINES, (200, 150), bands=4)
    scene = write_raster("b.tif", read_band("a.tif", [1, 2, 3, 4]), north_up(size=size))
    whole = apis.predict(model_file, scene, "whole", skip_range_check=True).result
    monkeypatch.setattr(planning, "HEIGHT", 37)
    monkeypatch.setattr(planning, "STRIP", 70)
    cut = apis.predict(model_file, scene, "cut", skip_range_check=True).result
    np.testing.assert_array_equal(percent(cut), percent(whole))


def test_an_interrupted_job_carries_on_from_its_finished_parts(model_file, monkeypatch, windows):
    mine_scene("a.tif", MINES, (640, 64), bands=4)
    monkeypatch.setattr(planning, "HEIGHT", 64)
    # On a CPU with bfloat16, trying out half precision would add windows of its own.
    options = {"window": 32, "overlap": 0, "skip_range_check": True, "precision": "float32"}
    straight = apis.predict(model_file, "a.tif", "straight", **options).result
    save = parts.PartStore.save

    def stop_at_the_eighth(self, part, layers):
        if part.row_off == 7 * 64:
            raise KeyboardInterrupt
        save(self, part, layers)

    with monkeypatch.context() as stopping, pytest.raises(KeyboardInterrupt):
        stopping.setattr(parts.PartStore, "save", stop_at_the_eighth)
        apis.predict(model_file, "a.tif", "out", **options)
    windows.clear()
    resumed = apis.predict(model_file, "a.tif", "out", **options).result
    np.testing.assert_array_equal(percent(resumed), percent(straight))
    assert len(windows) == 3 * 4 and [path.name for path in Path("out").iterdir()] == ["a"]


@pytest.mark.slow
def test_two_ranks_share_one_scene_and_give_one_processs_map(model_file):
    mine_scene("a.tif", MINES, (1100, 130), bands=4)
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(
        "import os\n"
        "if rank := os.environ.get('RANK'):\n"
        "    from mmseg_mining.inference import job\n"
        "    from mmseg_mining.io import parts\n"
        "    job.SHARED_PIXELS, save = 0, parts.PartStore.save\n"
        "    parts.PartStore.save = lambda *a: print('part by', rank) or save(*a)\n"
    )
    script = ROOT / "tools/dist_predict.sh"
    log = run(
        script, model_file, 2, "a.tif", "--out", "shared", PYTHONPATH=str(Path("site").resolve())
    )
    assert (log.count("part by 0"), log.count("part by 1")) == (3, 2)
    alone = apis.predict(model_file, "a.tif", "alone").result
    np.testing.assert_array_equal(read_band("shared/a/probability.tif", 2), percent(alone))


def test_an_aoi_is_all_that_is_read_and_computed(model_file, monkeypatch, windows):
    mine_scene("a.tif", [box(900, 500, 60, 40)], (1200, 1200), bands=4)
    corners = write_layer("aoi.gpkg", [box(880, 490, 60, 70), box(1000, 500, 30, 30)])
    whole = apis.predict(model_file, "a.tif", "whole", skip_range_check=True).result
    count, read, pixels = len(windows), Scene._read_stored, []
    windows.clear()
    monkeypatch.setattr(
        Scene,
        "_read_stored",
        lambda self, x, *a: pixels.append(x.width * x.height) or read(self, x, *a),
    )
    part = apis.predict(model_file, "a.tif", "part", aoi=corners, skip_range_check=True).result
    assert len(windows) < count / 20 and sum(pixels) < 1200**2 / 2
    assert part["observed_hectares"] == hectares(60 * 70 + 30 * 30)
    np.testing.assert_array_equal(percent(part)[490:560, 880:940], percent(whole)[490:560, 880:940])
    assert (percent(part)[:400] == 255).all()


@pytest.fixture
def threshold(tmp_path):
    mine_scene("a.tif", MINES, (400, 400))
    return threshold_model("model.safetensors")


def precision_of(result):
    return result["origin"]["settings"]["precision"]


@pytest.mark.parametrize("is_fast", [True, False])
def test_half_precision_is_used_where_it_is_fast(threshold, monkeypatch, windows, is_fast):
    monkeypatch.setattr("mmseg_mining.inference.backends.is_fast_at_half", lambda _: is_fast)
    result = apis.predict(threshold, "a.tif", "out").result
    assert precision_of(result) == ("bfloat16" if is_fast else "float32")
    assert windows[-1][1] == is_fast and result["disturbed_hectares"] == hectares(48 * 40 + 32 * 74)
    assert (
        precision_of(apis.predict(threshold, "a.tif", "out", precision="float32").result)
        == "float32"
    )


def test_half_precision_that_changes_the_map_is_not_used(threshold):
    # The difference of two large and nearly equal terms, which bfloat16's eight bits cannot hold.
    fragile = threshold_model("fragile.safetensors", weights=(1001, -1000))
    write_raster("b.tif", read_band("a.tif", [1, 1, 1]))
    result = apis.predict(fragile, "b.tif", "out", precision="half").result
    assert precision_of(result) == "float32" and "Half precision" in result["notes"][-1]
    assert result["disturbed_hectares"] == hectares(48 * 40 + 32 * 74)
    with pytest.raises(InputError, match="--precision"):
        apis.predict(fragile, "b.tif", "out", precision="double")


@pytest.mark.parametrize(
    ("card", "side"),
    [({"window": 256}, 544), ({"window": 128}, 128), ({"window": 256, "keeps_window": True}, 256)],
)
def test_windows_grow_only_for_a_model_that_bears_it(windows, card, side):
    mine_scene("a.tif", MINES, (200, 1000))
    apis.predict(threshold_model("model.safetensors", **card), "a.tif", "out")
    assert {own for own, _ in windows} == {side}


def test_a_loaded_model_is_left_as_it_is(model_file):
    mine_scene("a.tif", MINES, bands=4)
    model = apis.load_model(model_file)
    before = repr(model.network)
    apis.predict(model, "a.tif", "out")
    assert repr(model.network) == before
