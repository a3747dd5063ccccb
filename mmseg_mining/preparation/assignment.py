"""Assigning sites or blocks to train, val and test, with a gap wherever two splits meet.

Blocks lie on the grid of the site's first scene and are carried to the others, so every date of
the same ground is cut alike. Blocks that share a mine go to the same split.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import shapely
from scipy.cluster.hierarchy import DisjointSet

from mmseg_mining.geo.shapes import polygon_parts, touching_groups
from mmseg_mining.preparation.labels import TRACE_CELL
from mmseg_mining.preparation.sites import Site

TRIALS = 200

# The coarsest of these that gives fair shares is used: coarse blocks lose less ground to gaps.
BLOCKS_ACROSS = (3, 4, 5, 6, 8, 11, 16, 23, 32)
FAIR_DEVIATION = 0.07
WIDEST_ROAD = 60  # metres


@dataclass(frozen=True)
class Assignment:
    """The split of each unit, and how far any split's share is from the one asked for."""

    splits: list[str]
    deviation: float


def assign(
    pixels: np.ndarray, foreground: np.ndarray, shares: Mapping[str, float], seed: int
) -> Assignment | None:
    """Try random assignments for one that gives each split its share of ground and foreground.

    None if there are too few units for each split to get some foreground.
    """
    names, wanted = list(shares), np.array(list(shares.values())) / sum(shares.values())
    has_foreground = foreground > 0
    if has_foreground.sum() < len(names):
        return None
    sizes = np.stack([pixels / pixels.sum(), foreground / foreground.sum()], axis=1)
    random = np.random.default_rng(seed)
    assignments = []
    for _ in range(max(1, min(TRIALS, 100 * TRIALS // len(sizes)))):
        order = random.permutation(len(sizes))
        order = order[np.argsort(~has_foreground[order], kind="stable")]
        held, chosen = np.zeros((len(names), 2)), np.empty(len(sizes), int)
        for turn, unit in enumerate(order):
            # Each split gets one mine; then each unit goes where the most is missing.
            missing = wanted - held[:, int(has_foreground[unit])]
            chosen[unit] = turn if turn < len(names) else missing.argmax()
            held[chosen[unit]] += sizes[unit]
        deviation = float(np.abs(held - wanted[:, None]).max())
        assignments.append(Assignment([names[index] for index in chosen], deviation))
    # Any fair assignment will do, and taking the first lets the seed matter.
    fair = (assignment for assignment in assignments if assignment.deviation < 0.02)
    return next(fair, min(assignments, key=lambda assignment: assignment.deviation))


@dataclass(frozen=True)
class Block:
    """A rectangle of one split, in the pixel coordinates of its site's first scene."""

    site: Site
    name: str
    split: str
    box: shapely.Polygon


def split_by_blocks(
    sites: Sequence[Site], shares: Mapping[str, float], gap: int, seed: int, cut_objects: bool
) -> list[Block] | None:
    """None if no block size gives each split some foreground."""
    plans = [_Plan(site, cut_objects) for site in sites]
    side_of_all = sum(plan.ground.area for plan in plans) ** 0.5
    best: tuple[Assignment, list[_Board]] | None = None
    for across in BLOCKS_ACROSS:
        if side_of_all / across < max(2 * gap, 16):
            break
        boards = [_Board(plan, side_of_all / across, gap) for plan in plans]
        pixels, foreground = np.concatenate([board.unit_sizes for board in boards]).T
        assignment = assign(pixels, foreground, shares, seed)
        if assignment and (best is None or assignment.deviation < best[0].deviation):
            best = assignment, boards
            if assignment.deviation < FAIR_DEVIATION:
                break
    if best is None:
        return None
    splits = iter(best[0].splits)
    return [block for board in best[1] for block in board.blocks(splits)]


class _Plan:
    """A site's ground and mines, all on the grid of its first scene."""

    def __init__(self, site: Site, cut_objects: bool) -> None:
        self.site = site
        grounds, parts, numbers = [], [], []
        for source, ground, (polygons, mines) in zip(
            site.sources, site.grounds, site.objects, strict=True
        ):
            moved = site.carry(np.array([ground, *polygons]), source, site.sources[0])
            grounds.append(moved[0])
            parts += list(moved[1:])
            numbers += list(mines)
        self.ground = shapely.union_all(grounds)
        self.foreground = polygon_parts(shapely.union_all(parts))
        wholes = [] if cut_objects else _whole_mines(np.array(parts, object), numbers)
        widest = WIDEST_ROAD / (site.sources[0].grid.pixel_size() or 1) + 2 * TRACE_CELL
        self.mines = np.array([mine for mine in wholes if not _is_network(mine, widest)], object)


class _Board:
    """A plan cut into cells. A unit is the cells that mines tie together."""

    def __init__(self, plan: _Plan, side: float, gap: int) -> None:
        self.site, self.gap = plan.site, gap
        left, top, right, bottom = plan.ground.bounds
        self.xs, self.ys = _edges(left, right, side), _edges(top, bottom, side)
        x, y = np.meshgrid(self.xs, self.ys)
        cells = shapely.box(x[:-1, :-1], y[:-1, :-1], x[1:, 1:], y[1:, 1:]).ravel()
        sizes = np.zeros((len(cells), 2))
        sizes[:, 0] = shapely.area(shapely.intersection(cells, plan.ground))
        # Foreground that a gap may swallow must not be what a split counts on.
        cores = shapely.buffer(cells, -gap / 2 - 1)
        part, cell = shapely.STRtree(cores).query(plan.foreground, "intersects")
        overlaps = shapely.area(shapely.intersection(cores[cell], plan.foreground[part]))
        np.add.at(sizes[:, 1], cell, overlaps)

        tied = DisjointSet(np.flatnonzero(sizes[:, 0]).tolist())
        first_cell: dict[int, int] = {}
        for mine, index in shapely.STRtree(cells).query(plan.mines, "intersects").T:
            if index in tied:
                tied.merge(first_cell.setdefault(mine, index), index)
        self.units = sorted(map(sorted, tied.subsets()))
        self.unit_sizes = np.array([sizes[unit].sum(0) for unit in self.units])

    def blocks(self, splits: Iterator[str]) -> Iterator[Block]:
        """Take a split for each unit, and join neighbouring cells of a split into rectangles."""
        board = np.full((len(self.ys) - 1, len(self.xs) - 1), "", object)
        for unit in self.units:
            board.flat[unit] = next(splits)
        left_over = board.copy()
        for top, left in product(*map(range, board.shape)):
            if not (split := left_over[top, left]):
                continue
            bottom, right = top + 1, left + 1
            while right < board.shape[1] and left_over[top, right] == split:
                right += 1
            while bottom < len(board) and (left_over[bottom, left:right] == split).all():
                bottom += 1
            left_over[top:bottom, left:right] = ""
            is_foreign = np.pad((board != split) & (board != ""), 1)
            around = is_foreign[top : bottom + 2, left : right + 2]
            half_gap = -(-self.gap // 2)
            box = shapely.box(
                self.xs[left] + half_gap * around[:, 0].any(),
                self.ys[top] + half_gap * around[0].any(),
                self.xs[right] - half_gap * around[:, -1].any(),
                self.ys[bottom] - half_gap * around[-1].any(),
            )
            yield Block(self.site, f"{self.site.name}/r{top}c{left}", split, box)


def _edges(start: float, stop: float, side: float) -> np.ndarray:
    return np.linspace(start, stop, max(1, round((stop - start) / side)) + 1).round()


def _whole_mines(parts: np.ndarray, numbers: Sequence[int]) -> list[shapely.Geometry]:
    """Join the parts that touch, and those that the labels number alike."""
    joined = DisjointSet(range(len(parts)))
    first_part: dict[int, int] = {}
    for index, (group, number) in enumerate(zip(touching_groups(parts, 1), numbers, strict=True)):
        joined.merge(index, group)
        if number >= 0:
            joined.merge(index, first_part.setdefault(number, index))
    return [shapely.union_all(parts[sorted(members)]) for members in joined.subsets()]


def _is_network(shape: shapely.Geometry, widest: float) -> bool:
    """Whether a shape is nowhere wider than a road, or than a twentieth of its extent."""
    left, top, right, bottom = shape.bounds
    return shape.buffer(-min(np.hypot(right - left, bottom - top) / 20, widest) / 2).is_empty
