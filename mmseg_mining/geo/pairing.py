"""Finding the file that belongs to each image, by name."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from mmseg_mining.errors import InputError, bullet_list

ROLE = r"(image|img|sat|mask|label|lab|gt|ann|n?dsm|dem|rgb)s?"


def pair_by_name(
    images: Sequence[Path],
    partners: Sequence[Path],
    what: str,
    names: Mapping[Path, PurePath] | None = None,
) -> dict[Path, Path]:
    """Match `a.tif` with `a.png`, `a_mask.png` or `label_a.png`.

    Where a name repeats, the file whose folders have most in common with the image's wins.
    `names` stand in for the paths in that, for files that were unpacked from archives.
    """
    by_key = defaultdict(list)
    for partner in partners:
        by_key[_key(partner)].append(partner)

    pairs, problems = {}, []
    for image in images:
        scores = {
            path: _likeness(*(names[x] if names else x.absolute() for x in (image, path)))
            for path in by_key[_key(image)]
        }
        best = [path for path, score in scores.items() if score == max(scores.values())]
        if len(best) == 1:
            pairs[image] = best[0]
        else:
            problems.append(f"{image}: {' or '.join(map(str, best)) or 'none found'}")
    if problems:
        raise InputError(
            f"{len(problems)} of {len(images)} images",
            f"no single {what} has the image's name:{bullet_list(problems)}",
            f"Give each image one {what} of the same name, or leave the image out.",
        )
    return pairs


def _key(path: Path) -> str:
    return re.sub(rf"^{ROLE}[_-]|[_-]{ROLE}$", "", path.stem.casefold())


def _likeness(image: PurePath, partner: PurePath) -> tuple[int, bool]:
    shared = set(image.parent.parts) & set(partner.parent.parts)
    return len(shared), image.stem == partner.stem
