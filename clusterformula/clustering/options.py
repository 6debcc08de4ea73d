"""Checks on the options of a method, and the errors that several methods share.

A `check_` function only refuses. A `checked_` one also returns the value in builtin types.
"""

import numbers
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Set
from typing import Any

import numpy as np

from clusterformula.columns.per_column import refuse_column, shadowing_hint
from clusterformula.errors import ClusterFormulaError

MOST_CLUSTERS = 500


def is_integer(value: object) -> bool:
    return isinstance(value, numbers.Integral) and not isinstance(value, bool)


def check_option(name: str, value: Any, accepts: Callable[[Any], bool], expected: str) -> None:
    """Refuse anything but a single value that `accepts` passes. `expected` describes those."""
    if np.ndim(value) > 0:
        raise ClusterFormulaError(
            f"{name}= takes one value but got {len(value)}. {shadowing_hint(name)}"
        )
    if not accepts(value):
        raise ClusterFormulaError(f"{name} must be {expected}, not {value!r:.60}.")


def check_k(k: Any) -> None:
    check_option("k", k, _is_count_or_auto, "a positive integer or 'auto'")
    if is_integer(k) and k > MOST_CLUSTERS:
        raise ClusterFormulaError(
            f"k={k} is above the limit of {MOST_CLUSTERS} clusters. Choose a smaller k."
        )


def checked_names(names: Any) -> tuple[str, ...]:
    """The user's names for the clusters, as plain text of our own."""
    refuse_column("names", names)
    is_list = isinstance(names, Iterable) and not isinstance(names, str | bytes | Mapping | Set)
    listed = list(names) if is_list else []
    if not listed:
        raise ClusterFormulaError(
            "names= lists a name for each cluster, in the clusters' order, as in "
            f"names=['young', 'old'], not {names!r:.60}."
        )
    for name in listed:
        if not isinstance(name, str) or not name.strip() or len(f"{name} ".splitlines()) > 1:
            raise ClusterFormulaError(
                f"names= has {name!r:.60}, but each name must be one line of text, in quotes and "
                "not blank."
            )
    repeated, count = Counter(name.strip() for name in listed).most_common(1)[0]
    if count > 1:
        raise ClusterFormulaError(f"names= repeats {repeated!r}. Give each cluster its own name.")
    return tuple(map(str, listed))


def name_count_error(name_count: int, source: str, k: int) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"names= lists {name_count} name(s), but {source} {k} cluster(s). Give one name for each."
    )


def conflict_error(first: str, second: str) -> ClusterFormulaError:
    return ClusterFormulaError(f"{first}= and {second}= conflict. Give only one of them.")


def _is_count_or_auto(k: Any) -> bool:
    return (is_integer(k) and k >= 1) or str(k) == "auto"


def checked_counts(k: Any) -> list[int]:
    """Values of k to try, in order."""
    counts = list(k) if isinstance(k, Iterable) else []
    if not counts or not all(is_integer(count) and count > 0 for count in counts):
        raise ClusterFormulaError(
            f"k must list the positive integers to try, such as range(1, 11), not {k!r:.60}."
        )
    for count in counts:
        check_k(count)
    return sorted(set(map(int, counts)))
