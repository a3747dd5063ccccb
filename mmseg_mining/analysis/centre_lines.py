"""From road pixels to a tidy network of lines.

A line's third coordinate is the road's width there, which shapely carries through merging. Lines
keep a vertex for every pixel until the end, so they always meet at shared vertices.
"""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import shapely
from rasterio.windows import Window
from scipy import ndimage
from scipy.cluster.hierarchy import DisjointSet
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from mmseg_mining.geo.grid import Grid, blocks, grown, within

BLOCK = 1024
# Thinning looks no farther than a road's half width, so blocks with this margin agree.
MARGIN = 96
# Holes of up to this many pixels are noise, and would each become a loop.
PINHOLE = 16
# A dead end up to this many times as long as the road is wide is a bump on its edge.
SPUR_WIDTHS = 1.0
BRIDGE_ANGLE = 30


def skeleton_links(skeleton: np.ndarray) -> np.ndarray:
    """Pairs of neighbouring pixels, (n, 2, 2) as (row, column), without diagonal short cuts."""
    padded, links = np.pad(skeleton, 1), []
    right, left, below = padded[1:-1, 2:], padded[1:-1, :-2], padded[2:, 1:-1]
    for step, is_linked in {
        (0, 1): right,
        (1, 0): below,
        (1, 1): padded[2:, 2:] & ~right & ~below,
        (1, -1): padded[2:, :-2] & ~left & ~below,
    }.items():
        starts = np.argwhere(skeleton & is_linked)
        links.append(np.stack([starts, starts + step], axis=1))
    return np.concatenate(links)


def trace_lines(
    read: Callable[[Window], np.ndarray], grid: Grid, pixel: tuple[float, float] = (1, 1)
) -> np.ndarray:
    """The skeleton's lines, in pixel coordinates, read a block at a time.

    Args:
        read: Says which pixels of a window are road.
        grid: The raster's grid.
        pixel: A pixel's height and width, in the unit wanted for road widths.
    """
    lines: list[shapely.LineString] = []
    for block in blocks(grid.whole, BLOCK):
        around = grown(block, MARGIN, grid)
        road = read(around)
        if not road[within(block, around)].any() or road.all():
            continue
        holes, _ = ndimage.label(~road)
        road = road | (np.bincount(holes.ravel()) <= PINHOLE)[holes]
        widths = (
            2 * ndimage.distance_transform_edt(np.pad(road, 1), pixel)[1:-1, 1:-1]
            - np.mean(pixel) / 2
        )
        links = skeleton_links(skeletonize(road))
        is_own = np.zeros_like(road)
        is_own[within(block, around)] = True
        rows, cols = np.moveaxis(links[is_own[tuple(links[:, 0].T)]], 2, 0)
        points = np.stack(
            [cols + around.col_off + 0.5, rows + around.row_off + 0.5, widths[rows, cols]], 2
        )
        lines += list(merged(shapely.linestrings(points)))
    return merged(lines)


def merged(lines: Iterable[shapely.LineString]) -> np.ndarray:
    """Join lines wherever just two meet."""
    return shapely.get_parts(shapely.line_merge(shapely.MultiLineString(list(lines))))


def vertices(line: shapely.LineString) -> np.ndarray:
    return shapely.get_coordinates(line, include_z=True)


def ends_of(lines: np.ndarray) -> tuple[list[tuple[tuple, tuple]], Counter[tuple]]:
    """Each line's two ends, as (x, y), and how many lines end at each such node."""
    first, last = (
        map(tuple, shapely.get_coordinates(shapely.get_point(lines, i))) for i in (0, -1)
    )
    ends = list(zip(first, last, strict=True))
    return ends, Counter(node for pair in ends for node in pair)


def without_spurs(lines: np.ndarray, shortest: float) -> np.ndarray:
    """Drop dead ends below `shortest`, or no longer than the road that they leave is wide."""
    for _ in range(3):  # removing one can expose another
        ends, degree = ends_of(lines)
        kept = np.ones(len(lines), bool)
        remaining = degree.copy()
        for index in np.argsort(shapely.length(lines)):
            tip, root = sorted(ends[index], key=degree.__getitem__)
            limit = max(shortest, SPUR_WIDTHS * vertices(lines[index])[:, 2].max())
            # Of a fork at a road's end, the longer prong stays.
            if degree[tip] == 1 and remaining[root] > 2 and lines[index].length < limit:
                kept[index] = False
                remaining[root] -= 1
        if kept.all():
            break
        lines = merged(lines[kept])
    return lines


def bridges(lines: np.ndarray, longest: float) -> list[shapely.LineString]:
    """Straight links from dead ends to the nearest road ahead, across gaps up to `longest`."""
    ends, degree = ends_of(lines)
    if not (longest and ends):
        return []
    points, owner = shapely.get_coordinates(lines, include_z=True, return_index=True)
    tree, found, used = KDTree(points[:, :2]), [], set()
    for index, pair in enumerate(ends):
        for tip, order in zip(pair, (1, -1), strict=True):
            if degree[tip] > 1 or tip in used:
                continue
            own = vertices(lines[index])[::order]
            width = np.median(own[:20, 2])
            # Lines stop half a width short of the pixels, on both sides of the gap.
            reach = longest + width
            heading = own[0, :2] - own[min(len(own) - 1, 15), :2]
            near = np.array(tree.query_ball_point(tip, reach), int)
            near = near[owner[near] != index]
            offsets = points[near, :2] - tip
            distances = np.hypot(*offsets.T)
            is_ahead = offsets @ heading > np.cos(np.radians(BRIDGE_ANGLE)) * distances * np.hypot(
                *heading
            )
            if is_ahead.any():
                target = points[near[is_ahead][distances[is_ahead].argmin()]]
                found.append(shapely.LineString([own[0], target]))
                used.add(tuple(target[:2]))
    return found


def joined(lines: np.ndarray, links: list[shapely.LineString]) -> np.ndarray:
    """Add the links, and cut each line where one lands on it."""
    landings = {link.coords[-1][:2] for link in links}
    is_hit = np.zeros(len(lines), bool)
    is_hit[shapely.STRtree(lines).query(shapely.points(np.reshape([*landings], (-1, 2))))[1]] = True
    pieces = []
    for points in map(vertices, lines[is_hit]):
        cuts = [i for i in range(1, len(points) - 1) if tuple(points[i, :2]) in landings]
        spans = zip([0, *cuts], [*cuts, len(points) - 1], strict=True)
        pieces += [shapely.LineString(points[start : stop + 1]) for start, stop in spans]
    return merged([*lines[~is_hit], *pieces, *links])


def with_whole_junctions(lines: np.ndarray) -> np.ndarray:
    """Thinning splits a crossroads into forks. Join those that lie within the road."""
    ends, degree = ends_of(lines)
    junctions = DisjointSet(degree)
    is_inner = np.zeros(len(lines), bool)
    for index, (line, pair) in enumerate(zip(lines, ends, strict=True)):
        if (
            min(map(degree.__getitem__, pair)) > 2
            and line.length < vertices(line)[:, 2].max() * 0.75
        ):
            is_inner[index] = True
            junctions.merge(*pair)
    centres = {
        junctions[next(iter(nodes))]: np.mean([*nodes], axis=0) for nodes in junctions.subsets()
    }
    moved = []
    for index in np.flatnonzero(~is_inner).tolist():
        points = vertices(lines[index])
        points[[0, -1], :2] = [centres[junctions[node]] for node in ends[index]]
        moved.append(shapely.LineString(points))
    return merged(moved)


def without_fragments(lines: np.ndarray, shortest: float) -> np.ndarray:
    """Drop connected networks below `shortest` in all."""
    ends, degree = ends_of(lines)
    networks = DisjointSet(degree)
    for pair in ends:
        networks.merge(*pair)
    totals: dict[tuple, float] = dict.fromkeys(degree, 0.0)
    for line, (start, _) in zip(lines, ends, strict=True):
        totals[networks[start]] += line.length
    return lines[[totals[networks[start]] >= shortest for start, _ in ends]]
