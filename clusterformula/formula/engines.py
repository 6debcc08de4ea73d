"""Choosing the adapter. formulaic's is imported only when in use, since it is slow to load."""

import patsy

from clusterformula.formula import patsy_adapter
from clusterformula.formula.design import Engine, Spec


def engine_named(name: str) -> Engine:
    if name == "patsy":
        return patsy_adapter
    from clusterformula.formula import formulaic_adapter

    return formulaic_adapter


def engine_of(spec: Spec) -> Engine:
    if isinstance(spec, patsy.DesignInfo):
        return engine_named("patsy")
    return engine_named("formulaic")
