"""The comparison of specifications, wherever their rows are.

`compare_specifications` solves each specification on the same rows, tests the nested pairs, scores
all on held-out rows, and says what those errors allow one to say. A `Source` supplies the rows,
folds and fits. Residuals that are correlated along the rows get a note, since they undo all three.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats
from clusterformula.chunks import Additive, Chunks
from clusterformula.comparison.formulas import (
    derived_terms,
    formula_text,
    redundant_pruned,
    refuse_clustered_response,
)
from clusterformula.comparison.nested_tests import NestedTests, is_nested
from clusterformula.comparison.result import Comparison
from clusterformula.comparison.scores import FoldFits, Scores
from clusterformula.comparison.source import (
    Prepared,
    Request,
    Scheme,
    Source,
    Specification,
    TrainingFits,
)
from clusterformula.errors import own_errors
from clusterformula.inference.serial import NeighbourSums
from clusterformula.reporting.responses import outcome_notes
from clusterformula.solvers.estimator import Loss
from clusterformula.solvers.rows import DesignRows, FactorRows, laid_out

_LEADING_COLUMNS = ("formula", "n", "df_model", "sse", "rmse", "r2", "aic", "bic")


def _training_table(training: TrainingFits) -> pd.DataFrame:
    rows = {}
    for name, fit in training.fits.items():
        specification = training.specifications[name]
        summary = specification.factorization
        row = {
            "formula": specification.formula,
            "n": summary.rows,
            "df_model": summary.span.rank - summary.has_constant
            if fit.df_model is None
            else fit.df_model,
            **fit.figures,
        }
        log_likelihood = training.log_likelihood(name)
        if not np.isnan(log_likelihood):
            row["aic"] = 2 * fit.parameters - 2 * log_likelihood
            row["bic"] = (
                np.log(fit.bic_count or summary.count) * fit.parameters - 2 * log_likelihood
            )
        rows[name] = row
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("specification")
    return table.reindex(columns=list(dict.fromkeys([*_LEADING_COLUMNS, *table.columns])))


def _held_out_columns(validations: Mapping[str, Scores], loss: Loss) -> dict[str, Floats | float]:
    """`validations` may hold "cv" and "test"."""
    columns: dict[str, Floats | float] = {"cv_rmse": np.nan}
    for prefix, scores in validations.items():
        if prefix == "test":
            columns["test_sse"] = scores.squared_error * scores.weight
        columns[f"{prefix}_rmse"] = np.sqrt(scores.squared_error)
        if loss.raw_column:
            columns[f"{prefix}_{loss.raw_column}"] = scores.loss
        columns[f"{prefix}_{loss.column}"] = loss.shown(scores.loss)
        for measure, values in zip(loss.further_measures, scores.further, strict=True):
            columns[f"{prefix}_{measure}"] = values
    return columns


def dropped_rows_notes(offered: int, used: int) -> list[str]:
    if used == offered:
        return []
    return [
        f"{offered - used:,} of {offered:,} rows have missing values or no weight, "
        "and were dropped for every specification."
    ]


def _differences_from_first(names: list[str], scores: Scores | None) -> pd.DataFrame:
    rows = {}
    if scores is not None:
        rows = {
            names[position]: scores.difference(position, 0) for position in range(1, len(names))
        }
    index = pd.Index(list(rows), name="specification")
    return pd.DataFrame(list(rows.values()), index, ["estimate", "ci_low", "ci_high"], dtype=float)


def judge(
    names: list[str], scores: Scores | None, is_nested: Callable[[str, str], bool]
) -> tuple[str | None, str]:
    """The winner, if any, and a sentence.

    A winner clearly beats every rival, except that a tie with a larger model containing it
    counts in its favour. It must clearly beat at least one.
    """
    if scores is None:
        return None, "No held-out error was computed, so this says nothing about prediction."
    if not scores.scored:
        return None, "No held-out row could be scored, so this says nothing about prediction."
    beaten = {}
    for position, name in enumerate(names):
        beaten[name] = [
            other for rival, other in enumerate(names) if scores.clearly_beats(position, rival)
        ]
    for name in names:
        tied = [other for other in names if other != name and other not in beaten[name]]
        wins_ties = all(is_nested(name, other) and name not in beaten[other] for other in tied)
        if beaten[name] and wins_ties:
            sentence = _better(name, beaten[name])
            if tied:
                sentence += f", and the extra terms of {_listed(tied)} bring no clear gain"
            return name, f"{sentence}."
    leader = names[int(scores.loss.argmin())]
    if not beaten[leader]:
        return None, f"On held-out rows there is no clear difference between {_listed(names)}."
    tied = [name for name in names if name not in beaten[leader]]
    sentence = _better(leader, beaten[leader])
    return None, f"{sentence}, but there is no clear difference between {_listed(tied)}."


def _better(name: str, beaten: list[str]) -> str:
    return f"On held-out rows, {name} predicts clearly better than {_listed(beaten)}"


def _listed(names: list[str]) -> str:
    *leading, last = map(str, names)
    return f"{', '.join(leading)} and {last}" if leading else last


@dataclass(frozen=True)
class _Steps(Additive):
    """From each row to the next."""

    rises: int
    falls: int
    """Of the response."""
    squared_steps: float
    squared_deviations: float
    """Of the linear predictor. In a random order, the steps' sum is twice the deviations'."""

    @classmethod
    def of(cls, chunk: DesignRows, coefficients: Floats) -> "_Steps":
        changes = np.diff(chunk.observations.response)
        linear = chunk.linear(coefficients)
        return cls(
            rises=int((changes > 0).sum()),
            falls=int((changes < 0).sum()),
            squared_steps=float(np.square(np.diff(linear)).sum()),
            squared_deviations=float(linear.var() * len(linear)) if len(linear) else 0.0,
        )

    @property
    def is_sorted_by_response(self) -> bool:
        """A growing series is in order too, but its predictors move smoothly with it."""
        is_in_order = min(self.rises, self.falls) == 0
        return is_in_order and self.squared_steps > self.squared_deviations / 2


def row_order_notes(
    source: Source, request: Request, specification: Specification, rows: Chunks[FactorRows]
) -> list[str]:
    """`specification` should be the one that fits best, and not perfectly."""
    estimator = source.estimator.as_mean(specification.solution)
    groupings = source.grouped_rows(request, rows)
    is_allowed_for = source.settings.is_serial and not groupings
    if is_allowed_for or estimator is None:
        return []
    coefficients = specification.solution.coefficients[: len(specification.design.column_names)]
    is_grouped = bool(groupings)
    if is_grouped:
        rows = groupings[0]

    def sums(chunk: DesignRows) -> tuple[NeighbourSums, _Steps]:
        residuals = estimator.linearised(coefficients, chunk).residuals
        groups = chunk.observations.groups if is_grouped else None
        return NeighbourSums.of(residuals, groups), _Steps.of(chunk, coefficients)

    neighbours, steps = laid_out(rows, specification.design.blocks).total(sums)
    correlation = neighbours.clear_correlation()
    if correlation is None or steps.is_sorted_by_response:
        return []
    where = ""
    remedy = "If they are in time order, fit with cov_type='HAC'; if in groups, pass groups=."
    if groupings:
        where = ", even across groups"
        remedy = "If the groups lie within larger ones, such as people in families, group by those."
    return [
        f"Adjacent rows have correlated residuals ({correlation:.2f}){where}. {remedy} Until then "
        "the p-values and intervals are too confident, unless the rows are merely sorted by a "
        "variable."
    ]


def compare_specifications(source: Source, request: Request) -> Comparison:
    """The first specification is the one that the others are measured from."""
    nested_tests = NestedTests(source, request)
    prepared, specifications = _solved_specifications(source)
    training = TrainingFits.of(source, specifications, prepared.rows)
    table = _training_table(training)
    tests, test_notes = nested_tests.run(training)
    notes = dropped_rows_notes(prepared.offered, int(table["n"].iloc[0]))
    notes += prepared.notes
    notes += outcome_notes(source.outcome) + training.notes() + test_notes
    closest = min(training.fits, key=lambda name: training.fits[name].deviance)
    if not training.fits[closest].is_perfect:
        notes += row_order_notes(source, request, specifications[closest], prepared.rows)

    validations = {}
    if request.cv is not None:
        validations["cv"], more_notes = _cross_validated(source, specifications, request)
        notes += more_notes
    if request.test is not None:
        validations["test"], more_notes = _tested(source, specifications, request)
        notes += more_notes
    loss = source.estimator.loss
    # A test set decides the verdict where there is one.
    deciding = validations.get("test") or validations.get("cv")
    best, verdict = judge(
        list(specifications),
        deciding,
        lambda restricted, full: is_nested(specifications[restricted], specifications[full]),
    )
    return Comparison(
        table=table.assign(**_held_out_columns(validations, loss)),
        tests=tests,
        differences=_differences_from_first(list(specifications), deciding) * loss.factor,
        best=best,
        verdict=verdict,
        notes=notes,
        _fits=training.results,
        _model=source.model_name,
        _loss=loss,
        _held_out={prefix: scores.description for prefix, scores in validations.items()},
    )


def _solved_specifications(source: Source) -> tuple[Prepared, dict[str, Specification]]:
    terms = dict(source.given_terms)
    if source.design is not None:
        with own_errors():
            terms = {**derived_terms(source.design, source.examples), **terms}
    prepared = source.prepare(terms)
    if source.design is not None:
        slimmer = redundant_pruned(prepared.designs, prepared.factorizations, terms["cluster"])
        if slimmer:
            terms.update(slimmer)
            prepared = source.prepare(terms)
    specifications = {}
    for name, design in prepared.designs.items():
        refuse_clustered_response(design, source.response, source.examples.columns)
        formula = source.formulas.get(name) or formula_text(source.response, terms[name])
        specifications[name] = solved(source, prepared, name, formula)
    if source.design and not is_nested(specifications["cluster"], specifications["combined"]):
        del specifications["combined"]
    return prepared, specifications


def solved(source: Source, prepared: Prepared, name: str, formula: str) -> Specification:
    design = prepared.designs[name]
    factorization = prepared.factorizations[name]
    solution = source.estimator.solve(laid_out(prepared.rows, design.blocks), factorization)
    return Specification(formula, design, factorization, solution)


def _cross_validated(
    source: Source, specifications: Mapping[str, Specification], request: Request
) -> tuple[Scores, list[str]]:
    designs = {name: own.design for name, own in specifications.items()}
    plan = source.splits(designs, request)
    totals = []
    for split in plan.splits:
        fits = FoldFits.trained(source.estimator, split.layouts, split.train)
        totals.append(fits.score(split.test))
    scores = Scores.of(totals, plan.scheme, source.estimator.loss)
    notes = plan.notes + scores.separation_notes("held-out rows")
    return scores, notes + scores.left_out_notes("held-out rows")


def _tested(
    source: Source, specifications: Mapping[str, Specification], request: Request
) -> tuple[Scores, list[str]]:
    rows, notes = source.test_rows(specifications, request)
    totals = _whole_fits(source, specifications).score(rows)
    scheme = Scheme(f"test set of {totals.scored:,.0f} rows")
    scores = Scores.of([totals], scheme, source.estimator.loss)
    notes += scores.separation_notes("test rows")
    return scores, notes + scores.left_out_notes("test rows")


def _whole_fits(source: Source, specifications: Mapping[str, Specification]) -> FoldFits:
    fits = [(own.design.blocks, own.solution) for own in specifications.values()]
    count = next(iter(specifications.values())).factorization.count
    return FoldFits(source.estimator, fits, count, are_fixed=True)
