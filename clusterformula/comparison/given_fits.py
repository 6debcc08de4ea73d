"""What the user asked to compare in memory: one fit with a cluster term, or several fits."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from clusterformula.arrays import Ints
from clusterformula.clustering.partition import Partition
from clusterformula.columns import as_frame
from clusterformula.comparison.formulas import also_terms, merged_names, refuse_clustered_response
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.design import Terms
from clusterformula.formula.engines import engine_named
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.formula.syntax import tidy
from clusterformula.models.base import Model, read_model
from clusterformula.models.fitted import read_any_design
from clusterformula.models.frames import unsolved_ols
from clusterformula.models.terms import current_engine_name


@dataclass(frozen=True, kw_only=True)
class GivenFits:
    first: Model
    """Its class, response and weights serve every specification."""
    first_name: str
    frame: pd.DataFrame
    formulas: dict[str, str]
    terms: dict[str, Terms]
    """Of the specifications that the user wrote, apart from a lone fit's own."""
    names: dict[str, Any]
    partitions: dict[str, Partition]
    """By the source of a call, those that need not be learned again."""
    is_sequence: bool = False

    @classmethod
    def of_one(
        cls, fitted: Model, also: Mapping[str, str], caller_names: Mapping[str, Any]
    ) -> "GivenFits":
        _check(fitted)
        terms, names = also_terms(
            also,
            engine=fitted.design.engine,
            response=fitted.response,
            frame=fitted.rows.frame,
            own_names=fitted.design.names,
            caller_names=caller_names,
        )
        return cls(
            first=fitted,
            first_name="cluster",
            frame=fitted.rows.frame,
            formulas={"cluster": fitted.formula, **also},
            terms=terms,
            names=names,
            partitions=_partitions(fitted),
        )

    @classmethod
    def of_several(
        cls, fits: Mapping[str, Any], also: Mapping[str, str], caller_names: Mapping[str, Any]
    ) -> "GivenFits":
        if len(fits) + len(also) < 2 or not fits or fits.keys() & also.keys():
            raise ClusterFormulaError(
                "Give two or more fits under different names, as in "
                'compare({"controls": first, "bands": second}).'
            )
        local = {name: _read(name, fit, caller_names) for name, fit in fits.items()}
        first_name, first = next(iter(local.items()))
        frame = first.rows.frame
        for name, fitted in local.items():
            pair = f"{first_name!r} and {name!r}"
            _require_same_model(first, fitted, pair)
            frame = _joined_frames(frame, fitted.rows.frame, pair, fitted.frame_caveat)
            _check(fitted)
            _require_same_rows(first, fitted, pair)
        terms: dict[str, Terms] = {}
        names: dict[str, Any] = {}
        partitions = {}
        for name, fitted in local.items():
            own = {name: fitted.design.terms}
            renamed, names = merged_names(own, fitted.design.names, names, frame.columns)
            terms.update(renamed)
            if renamed == own:
                partitions.update(_partitions(fitted))
        further, names = also_terms(
            also,
            engine=first.design.engine,
            response=first.response,
            frame=frame,
            own_names=names,
            caller_names=caller_names,
        )
        return cls(
            first=first,
            first_name=first_name,
            frame=frame,
            formulas={**{name: fitted.formula for name, fitted in local.items()}, **also},
            terms={**terms, **further},
            names=names,
            partitions=partitions,
            is_sequence=True,
        )


def local_fit(model: Any, data: Any, names: Mapping[str, Any]) -> Model:
    """From a fitted model, or from a formula for least squares and its data."""
    if isinstance(model, list | tuple):
        raise ClusterFormulaError(
            'Several fits need names, as in compare({"controls": first, "bands": second}).'
        )
    if not isinstance(model, str):
        refuse_data(data)
        return read_model(model)
    frame = as_frame(data)
    if not isinstance(frame, pd.DataFrame) or "~" not in model.strip()[1:]:
        raise ClusterFormulaError(
            'A formula needs a response and a data frame, as in ("y ~ C(kcluster(x))", data).'
        )
    engine = engine_named(current_engine_name())
    return read_model(unsolved_ols(engine, model, frame, {**PACKAGE_NAMES, **names}))


def refuse_data(data: Any) -> None:
    if data is not None:
        raise ClusterFormulaError(
            "A fitted model brings its own data. To score other rows, pass them as test=; "
            "to compare it with another fit, pass both by name in a dict."
        )


def _read(name: str, fit: Any, caller_names: Mapping[str, Any]) -> Model:
    try:
        return read_model(fit, read_any_design(fit, caller_names))
    except ClusterFormulaError as error:
        raise ClusterFormulaError(f"{name!r} cannot be compared. {error}") from error


def _partitions(fitted: Model) -> dict[str, Partition]:
    return {str(term.call): term.partition for term in fitted.design.clusters}


def _check(fitted: Model) -> None:
    """Refuse a fit that cannot be refitted, or whose frame no longer holds its rows."""
    fitted.require_refittable()
    refuse_clustered_response(fitted.design, fitted.response, fitted.data_columns)
    if hasattr(fitted.result, "is_unsolved"):
        # It has just been read from its frame, and has no matrix to check that by.
        return
    _refuse_dropped_terms(fitted)
    if fitted.is_subclass:
        fitted.at_optimum()
    fitted.rows.values(fitted.design.blocks)
    for term in fitted.design.clusters:
        fitted.rows.term_inputs(term)
        fitted.labels(term)


def _refuse_dropped_terms(fitted: Model) -> None:
    written = fitted.design.engine.parse(fitted.formula, fitted.rows.frame)[1]
    if fitted.absorbs_intercept:
        written = [term for term in written if term]
    if len(written) > len(fitted.design.terms):
        raise ClusterFormulaError(
            f"drop_cols= took terms out of {fitted.formula}, and cannot be carried to other "
            "specifications. Leave them out of the formula instead."
        )


def _require_same_model(first: Model, other: Model, pair: str) -> None:
    def described(fitted: Model) -> dict[str, str]:
        return {
            "responses": " + ".join(map(tidy, fitted.response)),
            "classes": fitted.name,
            "settings": fitted.description,
            "covariances": fitted.settings.kind,
            "formula engines": fitted.design.engine.NAME,
        }

    theirs = described(other)
    for what, own in described(first).items():
        if own != theirs[what]:
            raise ClusterFormulaError(
                f"{pair} have different {what}, {own} and {theirs[what]}, so they cannot be "
                "compared. Fit them alike."
            )


def _joined_frames(
    first: pd.DataFrame, other: pd.DataFrame, pair: str, caveat: str | None
) -> pd.DataFrame:
    """A frame may have gained columns between two fits, but must otherwise be the same."""
    remedy = caveat or "Fit them to one frame; rows with missing values are dropped for all."
    if not first.index.equals(other.index):
        raise ClusterFormulaError(
            f"{pair} were fitted to different frames, of {len(first):,} and {len(other):,} rows "
            f"whose indexes differ in their labels or order. {remedy}"
        )
    for name in first.columns.intersection(other.columns):
        if not first[name].equals(other[name]):
            raise ClusterFormulaError(
                f"{pair} were fitted to different frames: their column {name!r} differs. {remedy}"
            )
    added = other.columns.difference(first.columns, sort=False)
    return pd.concat([first, other[added]], axis=1) if len(added) else first


def _require_same_rows(first: Model, other: Model, pair: str) -> None:
    """On the rows that both fitted, whatever the formulas do not say must agree."""
    _, mine, theirs = np.intersect1d(first.rows.kept, other.rows.kept, return_indices=True)
    own = _per_row(first, mine)
    others = _per_row(other, theirs)
    has_same_rows = np.array_equal(first.rows.kept, other.rows.kept)
    for what in sorted(own.keys() | others.keys()):
        if not has_same_rows and (own.get(what, 0) is None or others.get(what, 0) is None):
            continue
        if what not in own or what not in others or not _are_close(own[what], others[what]):
            raise ClusterFormulaError(f"{pair} differ in their {what}. Give them the same.")


def _are_close(first: Any, second: Any) -> bool:
    if np.shape(first) != np.shape(second):
        return False
    return np.array_equal(first, second) or np.allclose(first, second, atol=0, equal_nan=True)


def _per_row(fitted: Model, rows: Ints) -> dict[str, Any]:
    values = {"response": fitted.observations.response[rows], **fitted.options(rows)}
    for keyword, own in fitted.row_arguments.items():
        is_labels = keyword in fitted.label_keywords
        values[keyword] = pd.factorize(own[rows])[0] if is_labels else own[rows]
    if fitted.declared_groupings:
        values["groups"] = np.ravel(
            [pd.factorize(own[rows])[0] for own in fitted.declared_groupings]
        )
    return values
