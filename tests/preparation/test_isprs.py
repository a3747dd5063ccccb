"""Small generated trees with the names and the quirks of the real downloads."""

import shutil

import numpy as np
import pytest
from affine import Affine
from PIL import Image
from sklearn.metrics import jaccard_score

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import eroded_mask_path
from mmseg_mining.preparation.converters import isprs
from tests.helpers import read_band, read_tile, tiny_mplnet, write_picture, write_raster

COLOURS = np.uint8(
    [[255, 255, 255], [0, 0, 255], [0, 255, 255], [0, 255, 0], [255, 255, 0], [255, 0, 0]]
)
FULL = np.repeat(np.arange(6, dtype="uint8"), 8)[None].repeat(40, 0)
IS_EDGE = np.isin(np.arange(48) % 8, (0, 7))[None].repeat(40, 0)
ERODED = np.where(IS_EDGE, 255, FULL)
AREAS = [1, 2, 3, 4, 5, 6, 7, 8, *range(10, 18), *range(20, 25), *range(26, 36), 37, 38]
POTSDAM_COLUMNS = {2: (10, 14), 3: (10, 14), 4: (10, 15), 5: (10, 15), 6: (7, 15), 7: (7, 13)}
POTSDAM_TILES = [
    (r, c) for r, (first, last) in POTSDAM_COLUMNS.items() for c in range(first, last + 1)
]


def photo(bands=3):
    return np.random.randint(1, 255, (40, 48, bands), "uint8")


def write_heights(path, heights):
    write_raster(path, heights.astype("float32"), Affine.identity(), None)


def zip_up(folder, name=None, with_top_folder=True):
    archive = folder.with_name(name or folder.name)
    shutil.make_archive(
        archive, "zip", *((folder.parent, folder.name) if with_top_folder else [folder])
    )
    shutil.rmtree(folder)


@pytest.fixture
def vaihingen(tmp_path):
    root = tmp_path / "Vaihingen"
    for area in AREAS:
        name = f"top_mosaic_09cm_area{area}"
        write_picture(root / f"labeling/top/{name}.tif", photo())
        write_picture(root / f"COMPLETE/{name}.tif", COLOURS[FULL])
        write_heights(
            root / f"labeling/dsm/dsm_09cm_matching_area{area}.tif", 250.0 + area + (FULL == 1) * 6
        )
    for area in [*AREAS, 9]:  # area 9 has no image
        write_picture(
            root / f"eroded/top_mosaic_09cm_area{area}_noBoundary.tif",
            COLOURS[FULL] * ~IS_EDGE[..., None],
        )
    return root


@pytest.fixture
def potsdam(tmp_path):
    root = tmp_path / "Potsdam"
    for row, col in POTSDAM_TILES:
        name, padded = f"top_potsdam_{row}_{col}", f"dsm_potsdam_{row:02}_{col:02}"
        write_picture(root / f"2_Ortho_RGB/{name}_RGB.tif", np.full((40, 48, 3), 90, "uint8"))
        (root / f"2_Ortho_RGB/{name}_RGB.tfw").write_text(
            f"0.05\n0\n0\n-0.05\n{col}000\n{row}000\n"
        )
        write_picture(root / f"3_Ortho_IRRG/{name}_IRRG.tif", photo())
        labels = COLOURS[FULL]
        if (row, col) in ((4, 12), (6, 7)):
            labels[:3] = np.where(labels[:3], 252, 4)
        write_picture(root / f"5_Labels_all/{name}_label.tif", labels)
        write_picture(
            root / f"noBoundary/{name}_label_noBoundary.tif", COLOURS[FULL] * ~IS_EDGE[..., None]
        )
        heights = np.uint8((FULL == 1) * 200)[:, : 47 if (row, col) == (3, 13) else 48]
        write_picture(root / f"1_DSM_normalisation/{padded}_normalized_lastools.jpg", heights)
        (root / f"1_DSM_normalisation/{padded}_normalized_ownapproach.jpg").touch()
    return root


def sites(manifest, split):
    return {tile.site for tile in manifest.tiles_of(split)}


@pytest.mark.parametrize("packed", [False, True])
def test_vaihingen(vaihingen, tmp_path, monkeypatch, packed):
    monkeypatch.setattr(isprs, "TRAINING_TILE", 32)
    if packed:
        zip_up(vaihingen / "labeling")
        zip_up(vaihingen / "COMPLETE", with_top_folder=False)
        zip_up(vaihingen / "eroded", "ISPRS_semantic_labeing_Vaihingen_eroded", False)
        zip_up(vaihingen)
    out = tmp_path / "out"
    manifest = apis.convert("vaihingen", f"{vaihingen}.zip" if packed else vaihingen, out)
    assert [len(sites(manifest, split)) for split in ("train", "val", "test")] == [15, 1, 17]
    assert sites(manifest, "val") == {"30"} and {"2", "27", "38"} < sites(manifest, "test")
    assert (len(manifest.tiles_of("train")), len(manifest.tiles_of("test"))) == (60, 17)
    tile = manifest.tiles_of("test")[0]
    image, mask, _ = read_tile(out, tile)
    assert len(np.unique(image)) > 200
    np.testing.assert_array_equal(mask, FULL)
    np.testing.assert_array_equal(Image.open(eroded_mask_path(tile.mask_path(out))), ERODED)
    np.testing.assert_allclose(read_band(tile.aux_path(out)), (FULL == 1) * 6 - 1, atol=1e-4)


def test_vaihingens_normalised_heights_are_preferred(vaihingen, tmp_path):
    for area in AREAS:
        write_picture(vaihingen / f"ndsm/dsm_09cm_matching_area{area}_normalized.jpg", FULL)
    aux = apis.convert("vaihingen", vaihingen, tmp_path / "out").aux
    assert (aux.as_relief, aux.imagery.dtype) == (False, "uint8")


def test_potsdam(potsdam, tmp_path):
    out = tmp_path / "out"
    zip_up(potsdam / "2_Ortho_RGB")
    with pytest.warns(
        UserWarning, match=r"(4_12|6_7)_label.tif: 144 pixels off the palette"
    ) as said:
        manifest = apis.convert("potsdam", potsdam, out)
    assert sum("palette" in str(warning.message) for warning in said) == 2
    assert [len(sites(manifest, split)) for split in ("train", "val", "test")] == [22, 1, 14]
    assert "7_10" not in {tile.site for tile in manifest.tiles} and sites(manifest, "val") == {
        "2_10"
    }
    for tile in manifest.tiles:
        image, mask, _ = read_tile(out, tile)
        assert (image == 90).all() and (mask == FULL).all()
        np.testing.assert_array_equal(read_band(tile.aux_path(out)) > 100, FULL == 1)


def test_potsdam_with_four_bands_and_heights_still_in_their_rar(potsdam, tmp_path):
    for folder in ("2_Ortho_RGB", "1_DSM_normalisation"):
        shutil.rmtree(potsdam / folder)
    for row, col in POTSDAM_TILES:
        image = np.full((40, 48, 4), [7, 8, 9, 0], "uint8")  # infrared, tagged as alpha
        write_picture(potsdam / f"4_Ortho_RGBIR/top_potsdam_{row}_{col}_RGBIR.tif", image)
    (potsdam / "1_DSM.rar").touch()
    with pytest.warns(UserWarning, match=r"Unpack 1_DSM\.rar"):
        manifest = apis.convert("potsdam", potsdam, tmp_path / "out")
    assert manifest.aux is None and manifest.imagery.mean == [7, 8, 9]
    assert sum(manifest.class_pixels("val")) == FULL.size


def test_an_incomplete_download_is_named(vaihingen, tmp_path):
    (vaihingen / "labeling/top/top_mosaic_09cm_area3.tif").unlink()
    with pytest.warns(UserWarning, match="lacks tiles 3:"):
        apis.convert("vaihingen", vaihingen, tmp_path / "most")
    (vaihingen / "eroded/top_mosaic_09cm_area30_noBoundary.tif").unlink()
    (vaihingen / "COMPLETE/top_mosaic_09cm_area1.tif").unlink()
    with pytest.raises(InputError, match=r"(?s)tile 1 has no full labels.*tile 30 has no eroded"):
        apis.convert("vaihingen", vaihingen, tmp_path / "out")


@pytest.mark.slow
def test_each_protocol_scores_whole_tiles_once(vaihingen, tmp_path):
    apis.convert("vaihingen", vaihingen, "data/vaihingen")
    options = tiny_mplnet() | {
        "model.test_cfg.crop_size": (32, 32),
        "model.test_cfg.stride": (24, 24),
    }
    model = apis.train("mplnet_teacher_vaihingen", cfg_options=options)
    scores = apis.test("mplnet_teacher_vaihingen", model, cfg_options=options, out="masks")
    predicted = np.array([Image.open(path) for path in (tmp_path / "masks").iterdir()])
    assert predicted.shape == (17, 40, 48) and "full_five/mBF1" in scores
    for labels, truth in (("full", FULL), ("eroded", ERODED)):
        pair = np.tile(truth[truth != 255], 17), predicted[:, truth != 255].ravel()
        iou = 100 * jaccard_score(*pair, average=None)
        assert scores[f"{labels}_five/mIoU"] == pytest.approx(iou[:5].mean())
        assert scores[f"{labels}_six/mIoU"] == pytest.approx(iou.mean())
        assert scores[f"{labels}_five/OA"] == pytest.approx(100 * np.equal(*pair).mean())
