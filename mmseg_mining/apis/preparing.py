"""Making a dataset folder from the user's own imagery and labels."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, claim
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.legend import parse_value_map
from mmseg_mining.io.pairing import pair_by_name
from mmseg_mining.io.radiometry import Conversions, PerScene
from mmseg_mining.io.rasters import bounded_cache, find_rasters, is_raster, rasters_in
from mmseg_mining.io.result import Result
from mmseg_mining.io.result_folder import is_part_of_result
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import SceneFiles, find_scenes
from mmseg_mining.io.vectors import Layer
from mmseg_mining.limits import require_window_size
from mmseg_mining.preparation.labels import Labels, MapLabels, MaskLabels, NoLabels, VectorLabels
from mmseg_mining.preparation.sites import Site, find_sites
from mmseg_mining.preparation.sources import at_one_pixel_size, open_alike, second_modalities
from mmseg_mining.preparation.splits import parse_shares, split_sites, whole_pieces
from mmseg_mining.preparation.writer import DatasetWriter, check_output_dir

UNLABELLED = "imagery without --labels"


def prepare(
    images: PathLike | Sequence[PathLike],
    labels: PathLike | Sequence[PathLike] | None,
    out: PathLike,
    *,
    aoi: PathLike | None = None,
    bands: Sequence[int] | None = None,
    aux: PathLike | Sequence[PathLike] | None = None,
    aux_bands: Sequence[int] | None = None,
    aux_as_is: bool = False,
    scale: PerScene = None,
    offset: PerScene = None,
    nodata: float | None = None,
    skip_range_check: bool = False,
    pixel_size: float | None = None,
    class_field: str | None = None,
    line_width: float | None = None,
    value_map: str | None = None,
    classes: Sequence[str] | None = None,
    tile: int = 256,
    drop_empty: bool = False,
    split: str = "7:2:1",
    seed: int = 0,
    val: Sequence[str] = (),
    test: Sequence[str] = (),
    site_pattern: str | None = None,
    gap: int = 16,
    cut_objects: bool = False,
    overwrite: bool = False,
) -> Manifest:
    """Cut scenes and their labels into a dataset folder, split by site.

    Args:
        images: Raster files, or folders of them.
        labels: A vector layer (`FILE` or `FILE::LAYER`), folders of masks, one mask, or a
            result. None makes a target for adaptation, all of it in the training split.
        out: The dataset folder to make.
        aoi: Polygons of the fully labelled ground. The rest is ignored.
        bands: Band numbers from 1, in the order wanted. By default all but alpha.
        aux: A second modality: a raster for each image, of the same name, or one for all.
        aux_bands: The bands of `aux` to use or, without `aux`, further bands of the images.
        aux_as_is: Keep a one-band `aux` as it is. By default it is a height, and becomes relief.
        scale: Stored values are multiplied by this, in place of the scale and offset that their
            files declare. A mapping gives one for each pattern of file names.
        offset: And then this is added.
        nodata: A fill value that the files do not declare. NaN says that there is none.
        skip_range_check: Accept scenes that look to be in different units, or are much too coarse.
        pixel_size: Ground metres to resample to. By default the scenes' median.
        class_field: The field that holds each feature's class.
        line_width: The ground width of line labels, in metres.
        value_map: The class of each mask value, as in '0=0,255=1'.
        classes: Names for the classes, in the order of their indices.
        tile: Side of a tile, in pixels.
        drop_empty: Keep only tiles with foreground, as the SWDF-Net paper does.
        split: Shares of train, val and test.
        seed: Chooses among the fair splits.
        val: File name patterns whose sites make up the validation split.
        test: Likewise for the test split.
        site_pattern: A regular expression. Files in whose paths it matches the same text (or
            its first group does) are one site.
        gap: Pixels left out between blocks of different splits.
        cut_objects: Let blocks cut through labelled objects, as land-cover maps need.
        overwrite: Replace an existing dataset in `out`.
    """
    require_window_size("--tile", tile)
    out, shares = Path(out), parse_shares(split)
    given = [Path(x) for x in ([labels] if isinstance(labels, str | os.PathLike) else labels or [])]
    with claim(out), bounded_cache():
        result = Result.behind(given[0]) if len(given) == 1 else None
        masks = [] if result else [mask for path in given for mask in _mask_files(path)]
        if len(given) > 1 and not all(map(_mask_files, given)):
            raise InputError("--labels", "names several sources, not all masks.", "Give one layer.")
        aux_rasters = find_scenes(aux) if aux else []
        others = [*masks, *(raster.path for raster in aux_rasters)]
        files = _images(images, others)
        check_output_dir(out, overwrite, [*(x.path for x in files), *others])

        conversions = Conversions(scale, offset)
        conversions.check_patterns(x.path for x in files)
        scenes = open_alike(
            files, bands, lambda x: Scene.open(x, conversion=conversions.of(x.path), nodata=nodata)
        )
        scenes = at_one_pixel_size(scenes, pixel_size)
        for scene in () if skip_range_check else scenes:
            scene.check_pixel_size()
        second = (
            second_modalities(scenes, aux_rasters, aux_bands, aux_as_is) if aux or aux_bands else {}
        )

        truth = _labels(given, result, masks, scenes, class_field, line_width, value_map)
        area = Layer.read(aoi).require_polygons() if aoi else None
        if result and not area and scenes[0].grid.crs:
            area = result.polygon_map().extent
        sites = find_sites(scenes, truth, area, _site_names(scenes, site_pattern))
        if sites and not given:
            _refuse({"--val": val or None, "--test": test or None}, files[0].path, UNLABELLED)
            names, pieces = [], [piece for site in sites for piece in whole_pieces(site, "train")]
        else:
            _check_sites(sites, given[0] if given else None, aoi)
            names = _class_names(truth, classes)
            if len(shares) > 1 and not (site_pattern or (val and test)):
                _warn_of_unplaced(sites)
            pieces = split_sites(sites, shares, {"val": val, "test": test}, seed, gap, cut_objects)
        writer = DatasetWriter(
            truth, names, tile, drop_empty and bool(names), mixed_levels=skip_range_check
        )
        return writer.write([replace(x, aux=second.get(x.source)) for x in pieces], out)


def _labels(
    given: Sequence[Path],
    result: Result | None,
    masks: Sequence[Path],
    scenes: Sequence[Scene],
    class_field: str | None,
    line_width: float | None,
    value_map: str | None,
) -> Labels:
    paths = [scene.path for scene in scenes]
    of_vectors = {"--class-field": class_field, "--line-width": line_width}
    if not given:
        _refuse({"--class-field": class_field, "--value-map": value_map}, paths[0], UNLABELLED)
        return NoLabels()
    if result:
        _refuse({**of_vectors, "--value-map": value_map}, given[0], "a result")
        return MapLabels(result.class_map())
    if masks:
        _refuse(of_vectors, given[0], "masks")
        is_paired = given[0].is_dir() or given[1:]
        pairs = pair_by_name(paths, masks, "mask") if is_paired else dict.fromkeys(paths, masks[0])
        return MaskLabels(scenes, pairs, parse_value_map(value_map) if value_map else None)
    _refuse({"--value-map": value_map}, given[0], "a vector layer")
    return VectorLabels(Layer.read(given[0]), class_field, line_width)


def _check_sites(sites: Sequence[Site], labels: Path | None, aoi: PathLike | None) -> None:
    if not any(site.foreground for site in sites):
        raise InputError(
            labels if sites else aoi or labels,
            f"marks no ground on the imagery{' inside --aoi' if aoi and sites else ''}.",
            "Open both in a GIS, and check that they show the same place and have the right CRS.",
        )


def _class_names(truth: Labels, classes: Sequence[str] | None) -> list[str]:
    if classes and not len(classes) == len(set(classes)) == len(truth.classes):
        raise InputError(
            "--classes",
            f"needs {len(truth.classes)} different names, for: {', '.join(truth.classes)}.",
            "Name every class, the background too.",
        )
    return list(classes or truth.classes)


def _warn_of_unplaced(sites: Sequence[Site]) -> None:
    lone = [site for site in sites if len(site.sources) == 1 and not site.sources[0].is_placed]
    if len(lone) > 1:
        warnings.warn(
            f"{len(lone)} images have no position, so each is taken for a site of its own. "
            "If some show the same place, group them with --site-pattern.",
            stacklevel=2,
        )


def _mask_files(labels: Path) -> list[Path]:
    """Empty for a vector layer, which may be a folder too (a Shapefile's, or a .gdb)."""
    if labels.is_dir():
        return rasters_in(labels)
    return find_rasters(labels) if is_raster(labels) else []


def _images(images: PathLike | Sequence[PathLike], others: Sequence[Path]) -> list[SceneFiles]:
    """The folder of the images may hold the masks, the second modality, or earlier results."""
    files = [x for x in find_scenes(images, others) if not is_part_of_result(x.path)]
    if not files:
        raise InputError(
            find_scenes(images)[0],
            "is given both as an image and as --labels or --aux.",
            "Keep each kind in a folder of its own. For further bands, give --aux-bands alone.",
        )
    return files


def _refuse(options: Mapping[str, object], labels: PathLike, kind: str) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(labels, f"{option} does not apply to {kind}.", "Leave it out.")


def _site_names(sources: Sequence[Scene], pattern: str | None) -> list[str | None]:
    paths = [source.path for source in sources]
    if pattern is None:
        # Crops that have lost their position usually say where they came from: SCENE_ROW_COLUMN.
        crops = [
            None if s.is_placed else re.fullmatch(r"(.+)[_-]\d+[_-]\d+", s.path.stem)
            for s in sources
        ]
        return [crop[1] if crop else None for crop in crops]
    remedy = r"Give a regular expression that finds the site in each path, such as '(\d+)_\d+\.'."
    try:
        matches = [re.search(pattern, path.as_posix()) for path in paths]
    except re.error as error:
        raise InputError("--site-pattern", f"is not valid ({error}).", remedy) from error
    if None in matches:
        raise InputError(paths[matches.index(None)], "does not match --site-pattern.", remedy)
    return [match[1 if match.re.groups else 0] for match in matches if match]
