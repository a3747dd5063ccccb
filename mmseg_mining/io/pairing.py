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

    def likeness(image: Path, partner: Path) -> tuple[int, bool]:
        return _likeness(*(names[path] if names else path.absolute() for path in (image, partner)))

    scores = {image: {p: likeness(image, p) for p in by_key[_key(image)]} for image in images}
    best_claim: dict[Path, tuple[int, bool]] = {}
    for own in scores.values():
        best_claim.update({p: max(score, best_claim.get(p, score)) for p, score in own.items()})

    pairs, problems = {}, []
    for image, own in scores.items():
        # A file that suits another image better is that image's, even if this one then has none.
        top = max(own.values(), default=None)
        best = [path for path, score in own.items() if score == top == best_claim[path]]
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
