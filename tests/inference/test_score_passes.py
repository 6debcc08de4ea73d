"""When the score test may leave out its second pass."""

import numpy as np
import pytest

from clusterformula.chunks import Chunks
from clusterformula.inference.score_tests import IndependentScores, score_tests


class CountedHalves(Chunks):
    def __init__(self, scores):
        self.halves = np.split(scores, 2, axis=1)
        self.passes = 0

    def map(self, convert):
        raise NotImplementedError

    def reduce(self, summarise, merge):
        self.passes += 1
        units = (
            IndependentScores(half.sum(axis=1), half, np.ones(half.shape[1]))
            for half in self.halves
        )
        return merge([summarise([own]) for own in units])


@pytest.mark.parametrize("unit", [1, 1e-100, 1e100])
@pytest.mark.parametrize(("largest", "passes"), [(1, 1), (300, 2)])
def test_one_pass_does_unless_an_observation_stands_out(monkeypatch, unit, largest, passes):
    scores = np.random.default_rng(0).normal(0.003, size=(2, 200_000))
    scores[0, 0] = largest
    blocks = CountedHalves(scores * unit)
    (found,) = score_tests("score", blocks)
    assert blocks.passes == passes
    monkeypatch.setattr("clusterformula.inference.score_tests._NEGLIGIBLE_SHARE", 0)
    (exact,) = score_tests("score", blocks)
    assert blocks.passes == passes + 2
    assert found.p_value == pytest.approx(exact.p_value, rel=2e-4)
