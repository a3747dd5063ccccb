from itertools import islice

import numpy as np
import pytest

from mmseg_mining.datasets import ForegroundSampler


class Tiles(list):
    def get_data_info(self, index):
        return {"class_pixels": self[index]}


def draws(tiles, count):
    return np.array(list(islice(ForegroundSampler(Tiles(tiles), seed=0), count)))


def test_rare_foreground_is_a_third_of_the_draws():
    drawn = draws([[9, 1]] * 5 + [[9, 0]] * 95, 9000)
    assert (drawn < 5).mean() == pytest.approx(1 / 3, abs=0.02)
    assert len(set(drawn)) == 100


def test_common_foreground_is_only_shuffled():
    drawn = draws([[9, 1, 0]] * 6 + [[9, 0, 0]] * 4, 10).tolist()
    assert sorted(drawn) == list(range(10)) != drawn
