"""A model's rows in the user's frame: those of a fit, and those of a design that is to be fitted.

statsmodels keeps a reference to the user's frame, which may have been edited since. The design
matrix and each term's fingerprint cannot have been, so whatever `FittedRows` reads from the frame
must agree with them.

Other designs are outlined on chosen rows of the frame, and their models attached to it, as
``from_formula`` would have left them.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import cached_property
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.regression.linear_model import OLS

from clusterformula.arrays import Ints
from clusterformula.clustering.algorithms.nearest import nearest_center
from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError, own_errors
from clusterformula.formula.design import (
    Block,
    Design,
    Engine,
    Outline,
    TermInputs,
    Values,
    take_rows,
)
from clusterformula.formula.keywords import PACKAGE_NAMES
from clusterformula.formula.syntax import as_factor, mentions, names_in
from clusterformula.formula.term import ClusterTerm, reusing
from clusterformula.models.terms import SPEC_ATTRIBUTE, formula_of
from clusterformula.solvers.estimator import Result

_POSITION = "_position_"

# formulaic multiplies single-precision columns in single precision.
_SAME = 1e-6
_SAME_MIXTURE = 1e-10


def outline_on_rows(
    engine: Engine, formula: str, frame: pd.DataFrame, names: Mapping[str, Any], rows: Ints
) -> Outline:
    """The design for those of `rows` that are complete. `formula` may have no response.

    Transforms learn from the whole frame, as they do in a fit.
    """
    with own_errors():
        return engine.outline(*_with_positions(engine, formula, frame, names, rows))


def _with_positions(
    engine: Engine, formula: str, frame: pd.DataFrame, names: Mapping[str, Any], rows: Ints
) -> tuple[str, pd.DataFrame, dict[str, Any]]:
    """An extra response holds each row's position, and is missing outside `rows`."""
    positions = np.full(len(frame), np.nan)
    positions[rows] = rows
    if not frame.index.is_unique and not _aligns_on_index(engine, formula, frame, names):
        # formulaic drops rows by label, which goes wrong where labels repeat.
        frame = frame.reset_index(drop=True)
    joint = "" if formula.lstrip().startswith("~") else " + "
    return f"{_POSITION}{joint}{formula}", frame, {**names, _POSITION: positions}


def _aligns_on_index(
    engine: Engine, formula: str, frame: pd.DataFrame, names: Mapping[str, Any]
) -> bool:
    """Whether the formula takes a Series or a frame from outside the data."""
    response, terms = engine.parse(formula, frame)
    used = {name for term in (response, *terms) for code in term for name in names_in(code)}
    outside = [names.get(name) for name in used if name not in frame]
    return any(isinstance(value, pd.Series | pd.DataFrame) for value in outside)


def unsolved_ols(
    engine: Engine, formula: str, frame: pd.DataFrame, names: Mapping[str, Any]
) -> Result:
    """What stands for smf.ols(formula, frame).fit(), with `names` for the caller's.

    It has the design, the rows and the response. A comparison works from the factors, so its
    matrix and coefficients are left as NaN, which takes neither time nor memory.
    """
    spec, kept = outline_on_rows(engine, formula, frame, names, np.arange(len(frame)))
    left_side = " + ".join(map(as_factor, engine.parse(formula, frame)[0]))
    with own_errors():
        built = engine.build(*_with_positions(engine, f"{left_side} ~ 1", frame, names, kept))
    response = built.response.drop(columns=_POSITION).set_axis(frame.index[kept])
    if response.shape[1] != 1:
        raise ClusterFormulaError(
            f"The response of {formula!r} must be one numeric column. For a yes/no response, "
            "pass a fitted logit."
        )
    unknown = np.full(len(spec.column_names), np.nan)
    exog = np.broadcast_to(unknown, (len(kept), len(unknown)))
    model = OLS(response, exog, hasconst=False, **formula_keywords(formula, spec))
    attach_frame(model, formula, frame, kept)
    return SimpleNamespace(model=model, params=unknown, is_unsolved=True)


def formula_keywords(formula: str, spec: Any) -> dict[str, Any]:
    return {"formula": formula, SPEC_ATTRIBUTE: spec}


def attach_frame(model: Any, formula: str, frame: pd.DataFrame, kept: Ints) -> None:
    model.formula = formula
    dropped = np.delete(np.arange(len(frame)), kept).tolist()
    vars(model.data).update(frame=frame, missing_row_idx=dropped, keeps_design=True)


class FittedRows:
    def __init__(self, model: Any, design: Design) -> None:
        self._model = model
        self._design = design

    @cached_property
    def frame(self) -> pd.DataFrame:
        """The training frame with its own index, on which a Series from outside it is aligned."""
        return pd.DataFrame(as_frame(self._model.data.frame), copy=False)

    @cached_property
    def kept(self) -> Ints:
        """The positions in `frame` of the rows that were fitted."""
        count = len(self._model.exog)
        dropped = getattr(self._model.data, "missing_row_idx", [])
        if len(self.frame) == count + len(dropped):
            return np.delete(np.arange(len(self.frame)), dropped)
        # Some classes, such as gee, drop incomplete rows and record only the labels of the rest.
        labels = self._model.data.row_labels
        if labels is not None and self.frame.index.is_unique:
            kept: Ints = self.frame.index.get_indexer(labels)
        else:
            everything = np.arange(len(self.frame))
            formula = formula_of(self._model)
            names = {**PACKAGE_NAMES, **self._design.names}
            with reusing({str(term.call): term.partition for term in self._design.clusters}):
                kept = outline_on_rows(
                    self._design.engine, formula, self.frame, names, everything
                ).kept
        if len(kept) != count or (kept < 0).any():
            raise _edited_error()
        return kept

    def values(self, blocks: Sequence[Block]) -> Values:
        """The factors of `blocks` on the fitted rows."""
        codes = list(dict.fromkeys(code for block in blocks for code in block.parts))
        with own_errors():
            values = take_rows(self._design.evaluate(self.frame, codes), self.kept)
        for block in blocks:
            if not self._shows(block, values):
                raise _mismatch_error(block)
        return values

    def _shows(self, block: Block, values: Values) -> bool:
        """Whether the block's fitted columns are those that `values` give."""
        fitted = self._model.exog[:, block.columns]
        if len(block.parts) == 1:
            ((code, coding),) = block.parts.items()
            if coding is not None and coding.shape[1] == fitted.shape[1]:
                # One mixture of a factor's columns tells its levels apart, and costs less.
                mixture = np.sqrt(np.arange(coding.shape[1]) + np.pi)
                by_level = coding @ mixture * block.multiplier
                errors = fitted @ mixture - by_level.take(values[code])
                return bool(np.abs(errors).max() <= _SAME_MIXTURE * np.abs(by_level).max())
        rebuilt = block.build(values, len(self.kept))
        return rebuilt.shape != fitted.T.shape or np.allclose(rebuilt, fitted.T, _SAME, atol=0)

    def require_unedited(self, names: Iterable[Hashable], endog: pd.DataFrame) -> None:
        """Check these columns of the frame, as far as the model's columns or response show them."""
        names = set(names)
        memberships = {term.factor for term in self._design.clusters}
        shown = {code for code in self._design.factors if mentions(code) & names} - memberships
        self.values([block for block in self._design.blocks if shown & block.parts.keys()])
        for code, fitted in endog.items():
            if (
                code not in names
                or code not in self.frame
                or self.frame[code].dtype.kind not in "fiu"
            ):
                continue
            held = self.frame[code].to_numpy(float, na_value=np.nan)[self.kept]
            if not np.allclose(held, fitted.to_numpy(float), _SAME, atol=0):
                raise _edited_error()

    def term_inputs(self, term: ClusterTerm) -> TermInputs:
        """What the term learned from, on all rows of the frame."""
        with own_errors():
            inputs = self._design.inputs_of(term, self.frame)
        if not term.was_learned_from(*inputs):
            raise _edited_error()
        # A term saved by version 1 has no fingerprint, but its labels can still be checked.
        if term.fingerprint is None and self.main_effect(term):
            labels = term.partition.label(inputs.columns)[self.kept]
            if not np.array_equal(labels, self.labels(term)):
                raise _edited_error()
        return inputs

    def labels(self, term: ClusterTerm) -> Ints:
        """The cluster of each fitted row: from the design matrix where that shows it."""
        block = self.main_effect(term)
        if block is not None:
            coding = self._design.coding(term, block) * block.multiplier
            fitted = self._model.exog[:, block.columns].T
            return nearest_center(fitted, coding, np.ones(coding.shape[1])).labels
        self.values(self._blocks_with(term))
        return term.partition.label(self.term_inputs(term).columns)[self.kept]

    def main_effect(self, term: ClusterTerm) -> Block | None:
        """The block, if any, whose columns alone tell every cluster apart."""
        if not term.is_whole_factor:
            return None
        for block in self._blocks_with(term):
            coding = self._design.coding(term, block)
            is_distinct = coding.size > 0 and len(np.unique(coding, axis=0)) == len(coding)
            if len(block.parts) == 1 and is_distinct:
                return block
        return None

    def _blocks_with(self, term: ClusterTerm) -> list[Block]:
        return [block for block in self._design.blocks if term.factor in block.parts]


def _mismatch_error(block: Block) -> ClusterFormulaError:
    if sum(coding is None for coding in block.parts.values()) < 2:
        return _edited_error()
    return ClusterFormulaError(
        f"The fitted column {':'.join(block.term)} is not the product of its factors. Either they "
        "are small integers, which formulaic lets overflow, so convert them to float; or the data "
        "frame has changed since this model was fitted. Then fit again."
    )


def _edited_error() -> ClusterFormulaError:
    return ClusterFormulaError(
        "The data frame has changed since this model was fitted, and this needs the rows as they "
        "were. Fit again, or fit on data.copy() if you go on to edit the frame."
    )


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
