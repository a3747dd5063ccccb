"""Deciding which ground goes to which split."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import shapely
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import SPLITS
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.second_modality import Aux
from mmseg_mining.preparation.assignment import Block, assign, split_by_blocks
from mmseg_mining.preparation.sites import Site

# A site with more of the ground than this is in effect a single scene, and is split by blocks.
DOMINANT_SHARE = 0.9


@dataclass(frozen=True)
class Piece:
    """A part of one scene that belongs to one split.

    Attributes:
        ground: The labelled ground, in the source's pixel coordinates. The rest is ignored.
        limit: The block, if the scene is shared between splits. Imagery beyond it is blanked.
        aux: The scene's second modality, if it has one.
    """

    source: Scene
    split: str
    site: str
    ground: shapely.Geometry
    limit: shapely.Geometry | None = None
    aux: Aux | None = None

    @property
    def window(self) -> Window:
        """The ground's bounds, to the nearest pixel edges."""
        left, top, right, bottom = (math.floor(edge + 0.5) for edge in self.ground.bounds)
        return Window(left, top, right - left, bottom - top)


def parse_shares(given: str | Mapping[str, float]) -> dict[str, float]:
    """Read '7:2:1', or a mapping by split, as shares for train, val and test."""
    text = (
        given
        if isinstance(given, str)
        else ":".join(map(str, (dict.fromkeys(SPLITS, 0) | dict(given)).values()))
    )
    try:
        shares = dict(zip(SPLITS, map(float, text.split(":")), strict=True))
    except ValueError:
        shares = {}
    if not (shares and shares["train"] > 0 and all(0 <= s < math.inf for s in shares.values())):
        raise InputError(
            "--split", f"cannot use '{text}'.", "Write train:val:test, such as 7:2:1 or 8:2:0."
        )
    return {split: share for split, share in shares.items() if share}


def split_sites(
    sites: Sequence[Site],
    shares: Mapping[str, float],
    pins: Mapping[str, Sequence[str]],
    seed: int,
    gap: int,
    cut_objects: bool,
) -> list[Piece]:
    """Pin the named sites, and assign the rest to the other splits: whole, or else in blocks."""
    chosen = _pinned(sites, pins)
    free = [site for site in sites if site.name not in chosen]
    shares = {split: share for split, share in shares.items() if split not in chosen.values()}
    if not any(site.foreground for site in free):
        raise InputError(
            "--val and --test",
            "leave no labelled site to train on. Scenes that overlap or share a mine are one site.",
            "Pin fewer scenes; without pins, a single site is split by blocks.",
        )

    pixels, foreground = np.array([(site.pixels, site.foreground) for site in free]).T
    assignment = assign(pixels, foreground, shares, seed)
    blocks = None
    is_one_scene = len(shares) > 1 and pixels.max() > DOMINANT_SHARE * pixels.sum()
    if (assignment is None or is_one_scene) and all(site.is_laid_out for site in free):
        blocks = split_by_blocks(free, shares, gap, seed, cut_objects)
    if blocks is None:
        if assignment is None:
            raise InputError(
                free[0].sources[0].path,
                f"there are too few separate mines to give some to each of {', '.join(shares)}.",
                "Add imagery of other mines; drop a split (--split 8:2:0 or 1:0:0); narrow "
                "--gap; or let blocks cut through labelled objects with --cut-objects. "
                "Crops with no position are grouped by name, which --site-pattern changes.",
            )
        chosen.update(zip((site.name for site in free), assignment.splits, strict=True))

    pieces = [
        p for site in sites if site.name in chosen for p in whole_pieces(site, chosen[site.name])
    ]
    return pieces + [piece for block in blocks or [] for piece in _pieces_of(block)]


def whole_pieces(site: Site, split: str) -> list[Piece]:
    pairs = zip(site.sources, site.grounds, strict=True)
    return [Piece(source, split, site.name, ground) for source, ground in pairs]


def _pinned(sites: Sequence[Site], pins: Mapping[str, Sequence[str]]) -> dict[str, str]:
    chosen: dict[str, str] = {}
    for split, patterns in pins.items():
        for pattern in patterns:
            matches = [
                s
                for s in sites
                if any(pattern and x.path.absolute().match(pattern) for x in s.sources)
            ]
            if not matches:
                raise InputError(
                    f"--{split} {pattern}",
                    "matches no image.",
                    f"Give a pattern for a whole name, like '{sites[0].sources[0].path.name}'.",
                )
            for site in matches:
                if chosen.setdefault(site.name, split) != split:
                    raise InputError(
                        ", ".join(source.path.name for source in site.sources),
                        "overlap or share a mine, but are pinned to both val and test.",
                        "Pin them to one split.",
                    )
    return chosen


def _pieces_of(block: Block) -> Iterator[Piece]:
    site = block.site
    for source, ground in zip(site.sources, site.grounds, strict=True):
        limit = site.carry(np.array([block.box]), site.sources[0], source)[0]
        if (inside := ground.intersection(limit)).area > 0:
            yield Piece(source, block.split, block.name, inside, limit)
