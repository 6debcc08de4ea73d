"""Which test each nested pair of specifications gets."""

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.comparison.covariance_tests import CovarianceTests
from clusterformula.comparison.nesting import added_columns, nested_pair, nested_pairs
from clusterformula.comparison.source import Request, Source
from clusterformula.comparison.training import Training
from clusterformula.inference.classical_tests import wald_test
from clusterformula.inference.dependent_tests import BOOTSTRAP_NAME, grouped_tests, serial_test
from clusterformula.inference.efficient_scores import efficient_units
from clusterformula.inference.outcome import Outcome
from clusterformula.inference.score_rows import NestedPair, score_rows
from clusterformula.inference.score_test import independent_tests, score_tests
from clusterformula.inference.serial import in_long_stretches
from clusterformula.models.blocks import Blocks, InMemory
from clusterformula.models.covariance import CLUSTERED_TYPES, checked_cov_type
from clusterformula.models.estimators.base import RowScores
from clusterformula.models.observations import FactorRows

_COLUMNS = ["restricted", "full", "test", "statistic", "df", "df_resid", "p_value", "note"]
_SCORE_NAME = "robust score"
_Pair = tuple[str, str]


class NestedTests:
    def __init__(self, source: Source, request: Request) -> None:
        self._source = source
        self._request = request
        own = source.settings.kind
        self._cov_type = (
            own if request.cov_type is None else checked_cov_type(request.cov_type, own)
        )

    def run(self, training: Training) -> tuple[pd.DataFrame, list[str]]:
        """The table of tests, and notes on what they assume."""
        pairs = nested_pairs(training.specifications)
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

    def _score_tests(self, training: Training, pairs: list[_Pair]) -> dict[_Pair, Outcome] | None:
        """They need only the restricted fit. None for a model class without scores."""
        grouped = self._source.grouped_rows(self._request, training.rows)
        name = BOOTSTRAP_NAME if grouped else _SCORE_NAME
        outcomes = {}
        for pair in pairs:
            restricted = training.fits[pair[0]]
            if restricted.has_failed:
                outcomes[pair] = Outcome(name, note=f"the {pair[0]} fit failed")
            elif restricted.is_perfect:
                note = f"{pair[0]} fits perfectly, which leaves no error to test"
                outcomes[pair] = Outcome(name, note=note)
        testable = [pair for pair in pairs if pair not in outcomes]
        if not testable:
            return outcomes
        specifications = training.specifications
        nested = [
            nested_pair(self._source.estimator, specifications[a], specifications[b])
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
        self, pairs: list[NestedPair], rows: Blocks[FactorRows], grouped: list[Blocks[FactorRows]]
    ) -> list[Outcome]:
        if grouped:
            dfs = [pair.to_added.shape[1] for pair in pairs]
            seed = self._request.seed
            found = [grouped_tests(score_rows(pairs, own), dfs, seed) for own in grouped]
            return [_most_cautious(list(outcomes)) for outcomes in zip(*found, strict=True)]
        if self._source.settings.is_serial:
            return list(map(serial_test, score_rows(pairs, rows).gathered()))
        return independent_tests(_SCORE_NAME, pairs, rows)

    def _general_test(
        self, training: Training, pair: _Pair, groupings: list[Ints]
    ) -> Outcome | None:
        restricted, full = (training.specifications[name] for name in pair)
        rows = training.rows.gathered()
        added = added_columns(restricted, full).T @ rows.laid_out(full.design.blocks).columns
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


def _rank_score_test(scores: RowScores, variance: Floats, groupings: list[Ints]) -> Outcome:
    """Groups may only weaken it: in a tail, their scores often show too little of the variance."""
    independent = wald_test("rank score", scores.scores.sum(axis=1), variance, None)
    if not groupings:
        return independent
    name = "cluster-robust rank score"
    units = [efficient_units(scores, groups) for groups in groupings]
    return _most_cautious([independent._replace(test=name), *score_tests(name, InMemory.of(units))])


def _most_cautious(outcomes: list[Outcome]) -> Outcome:
    """Grouped in two ways, the rows must pass both."""
    return max(outcomes, key=lambda outcome: (bool(outcome.note), outcome.p_value))
