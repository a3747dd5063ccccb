"""A model's hectares on scenes whose values are changed, against those on the scenes as they are.

python benchmarks/radiometry.py MODEL SCENE...
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.models.loading import LoadedModel

# A scale and an offset, for reflectance from 0 to 1.
CHANGES = {"Twice as bright": (2, 0), "Raised by 0.05": (1, 0.05)}


def hectares(model: LoadedModel, scene: Path, scale: float = 1, offset: float = 0) -> float:
    with TemporaryDirectory() as out:
        result = apis.predict(model, scene, out, scale=scale, offset=offset).result
    return result["disturbed_hectares"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("scenes", nargs="+", type=Path)
    arguments = parser.parse_args()
    model = apis.load_model(arguments.model)
    clean = {scene: hectares(model, scene) for scene in arguments.scenes}
    for name, (scale, offset) in CHANGES.items():
        ratios, refused = [], 0
        for scene, expected in clean.items():
            try:
                ratios.append(hectares(model, scene, scale, offset) / expected)
            except InputError:
                refused += 1
        spread = f", the others {min(ratios):.2f} to {max(ratios):.2f} times" if ratios else ""
        print(f"{name}: {refused} of {len(clean)} refused{spread}")


if __name__ == "__main__":
    main()
