"""Checks that the installed engine still lets a lost cluster be noticed.

A cluster whose rows are all dropped as incomplete would be predicted with another's mean. Neither
engine tells a term which rows it keeps, so each adapter watches a step that is no part of the
engine's interface. A release that skipped that step would disarm the guard without a sign.
"""

import importlib.metadata
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np
import pandas as pd

from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.keywords import PACKAGE_NAMES

# The newest releases that the tests are known to pass on.
_KNOWN_VERSIONS = {"patsy": "1.0.3", "formulaic": "1.2.2"}

_passed: set[tuple[str, bool]] = set()
# Set in the thread that runs the check, whose own formula would otherwise start it again.
_is_checking = ContextVar("is_checking_guard", default=False)


def require_working_guard(engine_name: str, build: Callable[..., object], *, in_c: bool) -> None:
    """Build a formula that loses a cluster, and require the refusal. A pass holds for the process.

    `in_c` is whether the term is written inside C(), which may drop rows by other code. Threads
    that arrive together each run the check, so none goes on before a pass.
    """
    if (engine_name, in_c) in _passed or _is_checking.get():
        return
    token = _is_checking.set(True)
    try:
        is_refused = _refuses_lost_cluster(build, in_c)
    finally:
        _is_checking.reset(token)
    if not is_refused:
        installed = importlib.metadata.version(engine_name)
        raise ClusterFormulaError(
            f"With {engine_name} {installed}, clusterformula cannot tell when a cluster loses all "
            "its rows to missing values, and would predict it with another cluster's mean. "
            "Upgrade clusterformula, or install a release that it supports: "
            f'pip install "{engine_name}=={_KNOWN_VERSIONS[engine_name]}"'
        )
    _passed.add((engine_name, in_c))


def _refuses_lost_cluster(build: Callable[..., object], in_c: bool) -> bool:
    frame = pd.DataFrame({"_position": [0.0, 1.0], "_response": [0.0, np.nan]})
    # With breaks nothing is learned, so the check also runs where learning is refused.
    term = "kcluster(_position, breaks=[0.5])"
    if in_c:
        term = f"C({term})"
    try:
        with own_errors():
            build(f"_response ~ {term}", frame, PACKAGE_NAMES)
    except ClusterFormulaError as error:
        if "has no rows to fit" not in str(error):
            raise
        return True
    return False
