"""What the classes that model the correlation within groups, gee and mixedlm, have in common."""

from dataclasses import replace
from typing import Any

import numpy as np

from clusterformula.arrays import Ints
from clusterformula.models.observations import Observations


def numbered(observations: Observations) -> Observations:
    """So that a fold's rows find their groups, times and random effects. Test rows need none."""
    numbers = np.arange(len(observations), dtype=float)
    return replace(observations, extras={**observations.extras, "position": numbers})


def positions(observations: Observations) -> Ints:
    """Of some `numbered` rows, among those of the model."""
    return observations.extras["position"].astype(np.intp)


def widen(result: Any, model: Any, kept: list[int], attributes: tuple[str, ...]) -> None:
    """Make a fit to the `kept` columns one of `model`, with 0 for the rest.

    `attributes` name the result's further arrays that have an entry for each parameter.
    """
    own = result._results
    width = model.exog.shape[1]
    size = width + len(own.params) - len(kept)
    placed = np.eye(size)[:, [*kept, *range(width, size)]]
    for name in ("params", "normalized_cov_params", *attributes):
        values = getattr(own, name, None)
        if values is not None:
            widened = placed @ values
            setattr(own, name, widened @ placed.T if widened.ndim == 2 else widened)
    # Fitting leaves its options on the model.
    for name in vars(own.model).keys() - vars(model).keys():
        setattr(model, name, getattr(own.model, name))
    own.model = model
    own._cache = {}
