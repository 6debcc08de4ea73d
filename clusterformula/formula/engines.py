"""Choosing the adapter. formulaic's is imported only when in use, since it is slow to load."""

from typing import Any

import patsy

from clusterformula.formula.design import Engine
from clusterformula.formula.patsy_engine import engine as patsy_engine


def engine_named(name: str) -> Engine:
    if name == "patsy":
        return patsy_engine
    from clusterformula.formula.formulaic_engine import engine as formulaic_engine

    return formulaic_engine


def engine_of(spec: Any) -> Engine:
    return engine_named("patsy" if isinstance(spec, patsy.DesignInfo) else "formulaic")
