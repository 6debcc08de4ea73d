"""A few lines of the simulations behind the manual's error rates, on fewer runs.

The seeds are fixed. The bounds leave about two standard errors around 7% and 93%.
"""

import pandas as pd
import pytest

from tests.benchmarks.simulation.__main__ import SECTIONS, one_run

pytestmark = pytest.mark.slow

RUNS = 200
MOST_REJECTED = 0.10
LEAST_COVERED = 0.895


def simulated(section, line):
    """The line of the section's table, as shares by heading."""
    records = pd.DataFrame([one_run(section, line, 4, number) for number in range(RUNS)])
    cells = zip(SECTIONS[section].columns[1:], SECTIONS[section].summarise(records), strict=True)
    return {heading: float(cell.rstrip("%")) / 100 for heading, cell in cells if cell}


@pytest.mark.parametrize(
    "line", ["skewed x, unequal variance", "20 groups, clustered errors", "HAC, AR(1) of 0.6"]
)
def test_nested_tests_keep_their_level_and_have_power(line):
    found = simulated("tests", line)
    assert found["level"] <= MOST_REJECTED
    assert found["power*"] >= 0.3


@pytest.mark.parametrize(
    "line",
    [
        "a small noisy cluster",
        "a strong covariate, adjusted",
        "20 groups, 3 in a cluster",
        "sampling weights",
        "HAC, AR(1) of 0.6",
    ],
)
def test_means_are_covered(line):
    found = simulated("means", line)
    assert found["worst cluster's coverage"] >= LEAST_COVERED
    assert found["Holm contrasts reject"] <= MOST_REJECTED


@pytest.mark.parametrize(
    "line", ["ordered, 4: HAC, AR(1) of 0.7", "mnlogit of 3: 24 groups", "Cox: 12 groups"]
)
def test_contrasts_of_other_classes_are_covered(line):
    found = simulated("classes", line)
    assert min(found["worst pair's coverage"], found["adjusted"]) >= LEAST_COVERED
    assert found["Holm contrasts reject"] <= MOST_REJECTED
    assert found["power*"] >= 0.1
