"""Which specifications are nested, and which test each such pair gets.

Nesting is judged from the design matrices, not from the formulas. The default is a robust score
test, which needs only the restricted fit. cov_type= asks for a classical F, Wald or
likelihood-ratio test instead.
"""

from collections.abc import Mapping
from itertools import permutations

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.chunks import Chunks, InMemory
from clusterformula.comparison.source import Request, Source, Specification, TrainingFits
from clusterformula.inference.sandwich import Sandwich, sandwiches
from clusterformula.inference.score_tests import (
    NestedPair,
    TestResult,
    efficient_units,
    independent_tests,
    score_rows,
    score_tests,
)
from clusterformula.inference.serial import in_long_stretches
from clusterformula.inference.tests import (
    BOOTSTRAP_NAME,
    grouped_tests,
    likelihood_ratio_test,
    serial_test,
    wald_test,
)
from clusterformula.models.covariance import CLUSTERED_TYPES, HC_TYPES, checked_cov_type
from clusterformula.solvers.estimator import Estimator, RowScores, Solved
from clusterformula.solvers.least_squares import LeastSquares
from clusterformula.solvers.rows import FactorRows

_Pair = tuple[str, str]

_COLUMNS = ["restricted", "full", "test", "statistic", "df", "df_resid", "p_value", "note"]
_SCORE_NAME = "robust score"


def is_nested(restricted: Specification, full: Specification) -> bool:
    inner = restricted.factorization.span
    outer = full.factorization.span
    return inner.rank < outer.rank and outer.contains(inner)


def _nested_pairs(specifications: Mapping[str, Specification]) -> list[tuple[str, str]]:
    return [
        (restricted, full)
        for restricted, full in permutations(specifications, 2)
        if is_nested(specifications[restricted], specifications[full])
    ]


def _added_directions(restricted: Specification, full: Specification) -> Floats:
    """An orthonormal basis, in the coordinates of R, of what `full` adds to `restricted`."""
    inner = restricted.factorization.span
    outer = full.factorization.span
    directions: Floats = np.linalg.svd(inner.residuals(outer.basis))[0]
    return directions[:, : outer.rank - inner.rank]


def constraints(restricted: Specification, full: Specification) -> Floats:
    """Combinations of the full model's coefficients that are zero just when `restricted` holds."""
    return _added_directions(restricted, full).T @ full.factorization.columns


def _added_columns(restricted: Specification, full: Specification) -> Floats:
    """The combinations of the full model's columns that give `_added_directions`."""
    return full.factorization.span.solve(_added_directions(restricted, full))


def _nested_pair(
    estimator: Estimator, restricted: Specification, full: Specification
) -> NestedPair | None:
    """None for a model that is not a mean on one linear predictor."""
    as_mean = estimator.as_mean(restricted.solution)
    if as_mean is None:
        return None
    return NestedPair(
        estimator=as_mean,
        restricted=restricted.design.blocks,
        coefficients=restricted.solution.coefficients[: len(restricted.design.column_names)],
        to_basis=restricted.factorization.span.coefficients,
        full=full.design.blocks,
        to_added=_added_columns(restricted, full),
        whitener=restricted.solution.whitener,
    )


class CovarianceTests:
    def __init__(self, source: Source, cov_type: str) -> None:
        self._source = source
        self._cov_type = cov_type

    def outcomes(self, training: TrainingFits, pairs: list[_Pair]) -> list[TestResult]:
        if not self._source.estimator.is_least_squares:
            return [self._likelihood_test(training, pair) for pair in pairs]
        robust = {}
        if self._cov_type in HC_TYPES and pairs:
            fulls = {name: training.specifications[name] for _, name in pairs}
            fits = {
                name: Solved(own.design.blocks, own.factorization, own.solution)
                for name, own in fulls.items()
            }
            robust = sandwiches(LeastSquares(), training.rows, fits, self._cov_type)
        return [self._f_test(training, pair, robust.get(pair[1])) for pair in pairs]

    def _f_test(self, training: TrainingFits, pair: _Pair, sandwich: Sandwich | None) -> TestResult:
        name = "F" if self._cov_type == "nonrobust" else f"{self._cov_type} Wald F"
        restricted, full = (training.specifications[own] for own in pair)
        fit = training.fits[pair[1]]
        if fit.is_perfect:
            return TestResult(
                name, note="the full model fits perfectly, which leaves no error to test against"
            )
        if sandwich and sandwich.has_exact_rows:
            return TestResult(
                name,
                note="a single row decides a coefficient, as in a one-row cluster, so its leverage "
                f"is 1 and {self._cov_type} cannot estimate its variance; leave cov_type= out",
            )
        tested = constraints(restricted, full)
        df_resid = full.factorization.count - fit.parameters
        if sandwich:
            covariance = tested @ sandwich.covariance @ tested.T
        elif self._cov_type == "nonrobust":
            # The constraints are orthonormal combinations of the response.
            covariance = np.eye(len(tested)) * fit.dispersion
        else:
            own = self._source.covariance(training.results[pair[1]], self._cov_type)[1]
            covariance = tested @ own.matrix @ tested.T
            df_resid = own.df
        return wald_test(name, tested @ full.solution.coefficients, covariance, df_resid)

    def _likelihood_test(self, training: TrainingFits, pair: _Pair) -> TestResult:
        restricted, full = (training.fits[own] for own in pair)
        is_ratio = self._cov_type == "nonrobust" and not np.isnan(full.deviance)
        # For these models statsmodels computes HC0, whichever HC is asked for.
        kind = "HC0" if self._cov_type in HC_TYPES else self._cov_type
        name = "likelihood ratio" if is_ratio else f"{kind} Wald chi-squared"
        if restricted.has_failed or full.has_failed:
            return TestResult(name, note="one of the two fits failed")
        if is_ratio:
            return likelihood_ratio_test(restricted, full)
        tested = constraints(*(training.specifications[own] for own in pair))
        coefficients, own = self._source.covariance(training.results[pair[1]], self._cov_type)
        # A model with several linear predictors has the design's coefficients for each in turn.
        tested = np.kron(np.eye(len(coefficients) // tested.shape[1]), tested)
        return wald_test(name, tested @ coefficients, tested @ own.matrix @ tested.T, None)

    def notes(self, training: TrainingFits) -> list[str]:
        notes = []
        largest = max(training.fits, key=lambda name: training.fits[name].parameters)
        fit = training.fits[largest]
        df_resid = training.specifications[largest].factorization.count - fit.parameters
        # Three standard errors of the estimate, and enough to matter.
        limit = max(1.2, 1 + 3 * np.sqrt(2 / max(df_resid, 1)))
        if self._cov_type == "nonrobust" and df_resid > 0 and fit.overdispersion > limit:
            notes.append(
                f"The response varies {fit.overdispersion:.1f} times as much as the model assumes, "
                "so the likelihood ratio's p-values are too small. Leave cov_type= out."
            )
        return notes


class NestedTests:
    def __init__(self, source: Source, request: Request) -> None:
        self._source = source
        self._request = request
        own = source.settings.kind
        self._cov_type = (
            own if request.cov_type is None else checked_cov_type(request.cov_type, own)
        )

    def run(self, training: TrainingFits) -> tuple[pd.DataFrame, list[str]]:
        """The table of tests, and notes on what they assume."""
        pairs = _nested_pairs(training.specifications)
        notes = []
        outcomes = self._score_tests(training, pairs) if self._request.cov_type is None else None
        if outcomes is None:
            tests = CovarianceTests(self._source, self._cov_type)
            outcomes = dict(zip(pairs, tests.outcomes(training, pairs), strict=True))
            notes = tests.notes(training)
            if self._request.groups is not None and self._cov_type not in CLUSTERED_TYPES:
                notes.append("With cov_type=, the tests ignore groups=. Leave it out.")
            elif self._source.has_units and self._cov_type not in CLUSTERED_TYPES:
                notes.append("With cov_type=, the tests ignore unit=. Leave cov_type out.")
        rows = []
        for restricted, full in pairs:
            added = training.fits[full].parameters - training.fits[restricted].parameters
            outcome = outcomes[restricted, full]._asdict()
            rows.append({"restricted": restricted, "full": full, "df": added, **outcome})
        return pd.DataFrame(rows, columns=_COLUMNS), notes

    def _score_tests(
        self, training: TrainingFits, pairs: list[_Pair]
    ) -> dict[_Pair, TestResult] | None:
        """They need only the restricted fit. None for a model class without scores."""
        grouped = self._source.grouped_rows(self._request, training.rows)
        name = BOOTSTRAP_NAME if grouped else _SCORE_NAME
        outcomes = {}
        for pair in pairs:
            restricted = training.fits[pair[0]]
            if restricted.has_failed:
                outcomes[pair] = TestResult(name, note=f"the {pair[0]} fit failed")
            elif restricted.is_perfect:
                note = f"{pair[0]} fits perfectly, which leaves no error to test"
                outcomes[pair] = TestResult(name, note=note)
        testable = [pair for pair in pairs if pair not in outcomes]
        if not testable:
            return outcomes
        specifications = training.specifications
        nested = [
            _nested_pair(self._source.estimator, specifications[a], specifications[b])
            for a, b in testable
        ]
        if all(nested):
            found = self._mean_tests(list(filter(None, nested)), training.rows, grouped)
            return {**outcomes, **dict(zip(testable, found, strict=True))}
        groupings = [own.gathered().observations.required_groups for own in grouped]
        for pair in testable:
            outcome = self._general_test(training, pair, groupings)
            if outcome is None:
                return None
            outcomes[pair] = outcome
        return outcomes

    def _mean_tests(
        self, pairs: list[NestedPair], rows: Chunks[FactorRows], grouped: list[Chunks[FactorRows]]
    ) -> list[TestResult]:
        if grouped:
            dfs = [pair.to_added.shape[1] for pair in pairs]
            seed = self._request.seed
            found = [grouped_tests(score_rows(pairs, own), dfs, seed) for own in grouped]
            return [_most_cautious(list(outcomes)) for outcomes in zip(*found, strict=True)]
        if self._source.settings.is_serial:
            return list(map(serial_test, score_rows(pairs, rows).gathered()))
        return independent_tests(_SCORE_NAME, pairs, rows)

    def _general_test(
        self, training: TrainingFits, pair: _Pair, groupings: list[Ints]
    ) -> TestResult | None:
        restricted, full = (training.specifications[name] for name in pair)
        rows = training.rows.gathered()
        added = _added_columns(restricted, full).T @ rows.laid_out(full.design.blocks).columns
        own = rows.laid_out(restricted.design.blocks)
        scores = self._source.estimator.row_scores(restricted.solution, own, added)
        if scores is None:
            return None
        if scores.known_variance is not None:
            return _rank_score_test(scores, scores.known_variance, groupings)
        if self._source.settings.is_serial and not groupings:
            groupings = [in_long_stretches(len(rows.observations))]
        units = [efficient_units(scores, groups) for groups in groupings]
        units = units or [efficient_units(scores, None)]
        name = "cluster-robust score" if groupings else _SCORE_NAME
        outcomes = score_tests(name, InMemory.of(units))
        total = units[0].total
        if scores.needs_both_variances and len(total):
            outcomes.append(wald_test(name, total, np.eye(len(total)), None))
        return _most_cautious(outcomes)


def _rank_score_test(scores: RowScores, variance: Floats, groupings: list[Ints]) -> TestResult:
    """Groups may only weaken it: in a tail, their scores often show too little of the variance."""
    independent = wald_test("rank score", scores.scores.sum(axis=1), variance, None)
    if not groupings:
        return independent
    name = "cluster-robust rank score"
    units = [efficient_units(scores, groups) for groups in groupings]
    return _most_cautious([independent._replace(test=name), *score_tests(name, InMemory.of(units))])


def _most_cautious(outcomes: list[TestResult]) -> TestResult:
    """Grouped in two ways, the rows must pass both."""
    return max(outcomes, key=lambda outcome: (bool(outcome.note), outcome.p_value))
