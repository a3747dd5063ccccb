"""Making a dataset folder from the user's own imagery and labels."""

import os
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.legend import parse_value_map
from mmseg_mining.io.pairing import pair_by_name
from mmseg_mining.io.rasters import bounded_cache, find_rasters, is_raster, rasters_in
from mmseg_mining.io.vectors import Layer
from mmseg_mining.limits import require_window_size
from mmseg_mining.preparation.labels import Labels, MaskLabels, NoLabels, VectorLabels
from mmseg_mining.preparation.sites import find_sites
from mmseg_mining.preparation.sources import Source, survey_sources, with_second_modality
from mmseg_mining.preparation.splits import parse_shares, split_sites, whole_pieces
from mmseg_mining.preparation.writer import DatasetWriter, require_free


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
    nodata: float | None = None,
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
        labels: A vector layer (`FILE` or `FILE::LAYER`), folders of masks, or one mask. None
            makes a target for adaptation, all of it in the training split.
        out: The dataset folder to make.
        aoi: Polygons of the fully labelled ground. The rest is ignored.
        bands: Band numbers from 1, in the order wanted. By default all but alpha.
        aux: A second modality: a raster for each image, of the same name, or one for all.
        aux_bands: The bands of `aux` to use or, without `aux`, further bands of the images.
        aux_as_is: Keep a one-band `aux` as it is. By default it is a height, and becomes relief.
        nodata: The imagery's fill value, if its files do not declare it.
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
    paths, masks = find_rasters(images), [mask for path in given for mask in _mask_files(path)]
    if len(given) > 1 and not all(map(_mask_files, given)):
        raise InputError("--labels", "names several sources, not all of masks.", "Give one layer.")
    labels = given[0] if given else None
    aux_rasters = find_rasters(aux) if aux else []
    require_free(out, overwrite, [*paths, *masks, *aux_rasters])
    paths = _without(paths, [*masks, *aux_rasters])
    with bounded_cache():
        sources = survey_sources(paths, bands, nodata, pixel_size)
        if aux or aux_bands:
            sources = with_second_modality(sources, aux_rasters, aux_bands, aux_as_is)
        truth: Labels
        if labels is None:
            unused = {
                "--class-field": class_field,
                "--value-map": value_map,
                "--val": val or None,
                "--test": test or None,
            }
            _refuse(unused, paths[0], "imagery without --labels")
            truth = NoLabels()
        elif masks:
            _refuse({"--class-field": class_field, "--line-width": line_width}, labels, "masks")
            one_for_all = dict.fromkeys(paths, masks[0])
            pairs = (
                pair_by_name(paths, masks, "mask") if labels.is_dir() or given[1:] else one_for_all
            )
            truth = MaskLabels(sources, pairs, parse_value_map(value_map) if value_map else None)
        else:
            _refuse({"--value-map": value_map}, labels, "a vector layer")
            truth = VectorLabels(Layer.read(labels), class_field, line_width)
        area = Layer.read(aoi).require_polygons() if aoi else None
        sites = find_sites(sources, truth, area, _site_names(sources, site_pattern))
    if labels is None and sites:
        pieces = [piece for site in sites for piece in whole_pieces(site, "train")]
        return DatasetWriter(truth, [], tile).write(pieces, out)
    if not any(site.foreground for site in sites):
        raise InputError(
            labels if sites else aoi,
            f"marks no ground on the imagery{' inside --aoi' if aoi and sites else ''}.",
            "Open both in a GIS, and check that they show the same place and have the right CRS.",
        )
    if classes and not len(classes) == len(set(classes)) == len(truth.classes):
        raise InputError(
            "--classes",
            f"needs {len(truth.classes)} different names, for: {', '.join(truth.classes)}.",
            "Name every class, the background too.",
        )
    lone = [site for site in sites if len(site.sources) == 1 and not site.sources[0].is_placed]
    if len(lone) > 1 and len(shares) > 1 and not (site_pattern or (val and test)):
        warnings.warn(
            f"{len(lone)} images have no position, so each is taken for a site of its own. "
            "If some show the same place, group them with --site-pattern.",
            stacklevel=2,
        )
    pieces = split_sites(sites, shares, {"val": val, "test": test}, seed, gap, cut_objects)
    return DatasetWriter(truth, list(classes or truth.classes), tile, drop_empty).write(pieces, out)


def _mask_files(labels: Path) -> list[Path]:
    """Empty for a vector layer, which may be a folder too (a Shapefile's, or a .gdb)."""
    if labels.is_dir():
        return rasters_in(labels)
    return find_rasters(labels) if is_raster(labels) else []


def _without(paths: Sequence[Path], others: Sequence[Path]) -> list[Path]:
    """The folder of the images may hold those of the masks and the second modality."""
    resolved = {path.resolve() for path in others}
    images = [path for path in paths if path.resolve() not in resolved]
    if not images:
        raise InputError(
            paths[0],
            "is given both as an image and as --labels or --aux.",
            "Keep each kind in a folder of its own. For further bands, give --aux-bands alone.",
        )
    return images


def _refuse(options: Mapping[str, object], labels: PathLike, kind: str) -> None:
    for option, value in options.items():
        if value is not None:
            raise InputError(labels, f"{option} does not apply to {kind}.", "Leave it out.")


def _site_names(sources: Sequence[Source], pattern: str | None) -> list[str | None]:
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
