"""What each kind of response shows in a table: a mean, several outcomes, or survival.

This is the only place in the reports that knows the difference. `response_of` picks by the fit's
`response_kind`, and the tables of means, contrasts and effects ask it for their figures and words.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints, totals_by
from clusterformula.columns.names import unquoted
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.term import ClusterTerm
from clusterformula.inference.estimands import Estimand, hazards_estimand, means_estimand
from clusterformula.inference.estimates import Contrasts, contrasts
from clusterformula.inference.means import Changes, Effects, Means, estimate_effects, estimate_means
from clusterformula.inference.survival import LogHazards, Standardisation, survival_curves
from clusterformula.models.cox import Cox
from clusterformula.models.fitted import Fitted
from clusterformula.registry import Registry

RESPONSES: Registry[type["Response"]] = Registry("kind of response")


def response_of(fitted: Fitted, alpha: float = 0.05, cov_type: str | None = None) -> "Response":
    if not 0 < alpha < 1:
        raise ClusterFormulaError(
            f"alpha must lie between 0 and 1, not {alpha!r}. For 95% intervals it is 0.05."
        )
    return RESPONSES[fitted.response_kind](fitted, alpha, cov_type)


class Response:
    """A mean, a rate or a quantile. Its figures have intervals of level 1 - `alpha`.

    Another kind of response is a subclass, entered in `RESPONSES`.
    """

    column = "mean"
    """That of the estimates in a table of means."""
    has_outcomes = False
    is_observed = False
    """Whether its plain estimates come from each cell's rows, and not from the model."""

    def __init__(self, fitted: Fitted, alpha: float, cov_type: str | None) -> None:
        self.fitted = fitted
        self.alpha = alpha
        self.cov_type = cov_type

    @property
    def name(self) -> str:
        """Two columns are successes and failures."""
        response = self.fitted.response
        if len(response) == 2:
            return f"share of {unquoted(response[0])}"
        return unquoted(" + ".join(response))

    @property
    def outcome(self) -> str:
        """What odds or hazards are of."""
        return unquoted(self.fitted.outcome) if self.fitted.outcome else self.name

    @property
    def measure(self) -> str:
        """A short heading for its means."""
        if self.has_outcomes or self.fitted.outcome:
            return "probability"
        return "rate" if self.fitted.has_exposure else self.fitted.statistic

    @property
    def mean(self) -> str:
        if self.measure == "probability":
            return f"probability of {self.outcome}"
        if self.fitted.has_exposure:
            return f"{self.name} per unit of exposure"
        return f"{self.fitted.statistic} of {self.name}"

    @property
    def quantity(self) -> str:
        """What a table of means holds."""
        return f"fitted {self.mean}"

    def scale(self, asked: str | None) -> str:
        """On which two estimates are compared."""
        return asked or "difference"

    def events(self, estimand: Estimand, of_cells: Ints) -> Ints | None:
        """Where events are counted, their number for each label that `of_cells` gives."""
        return None

    def tabulated(
        self, estimand: Estimand, tabulate: Callable[[Means], pd.DataFrame]
    ) -> pd.DataFrame:
        return tabulate(estimate_means(self.fitted, estimand, self.cov_type)[None])

    def means(
        self, estimand: Estimand, cells: Callable[[Floats, Floats], pd.DataFrame]
    ) -> pd.DataFrame:
        """`cells` gives the columns that say what each row is about, from counts and exposures."""

        def tabulate(means: Means) -> pd.DataFrame:
            _require_estimable(estimand, means)
            observed = self.fitted.observed_statistics(estimand.rows)
            estimates = means.estimates
            figures = {
                "observed": means.observed if observed is None else observed,
                "mean": estimates.values,
                **estimates.intervals(self.alpha)._asdict(),
            }
            table = cells(means.counts, means.exposures)
            table = pd.concat([table, pd.DataFrame(figures, table.index)], axis=1)
            return table.rename_axis(columns=estimates.method)

        return self.tabulated(estimand, tabulate)

    def contrasted(self, term: ClusterTerm, adjusted: bool) -> Estimand:
        return means_estimand(self.fitted, term, is_adjusted=adjusted)

    def contrasts(
        self, estimand: Estimand, means: Means, pairs: tuple[Ints, Ints], scale: str
    ) -> Contrasts:
        _require_estimable(estimand, means)
        return contrasts(means.estimates, *pairs, scale=scale, alpha=self.alpha)

    def effects(self, estimand: Estimand, means: Means, changes: Changes, scale: str) -> Effects:
        is_own = self.cov_type is not None
        return estimate_effects(
            means, changes, scale=scale, alpha=self.alpha, is_own_covariance=is_own
        )


class _Outcomes(Response):
    """Each row of a table stands once for each outcome, in their order."""

    has_outcomes = True

    @property
    def outcome(self) -> str:
        return f"each {self.name}"

    def tabulated(
        self, estimand: Estimand, tabulate: Callable[[Means], pd.DataFrame]
    ) -> pd.DataFrame:
        outcomes = estimate_means(self.fitted, estimand, self.cov_type)
        tables = [tabulate(means) for means in outcomes.values()]
        index = tables[0].index
        rows, codes = np.divmod(np.arange(len(index) * len(tables)), len(tables))
        labels = pd.Index(list(outcomes), name="outcome")
        table: pd.DataFrame = pd.concat(tables).iloc[codes * len(index) + rows]
        return table.set_axis(with_level(index, rows, labels, codes))


class _Survival(Response):
    """Medians for means, and hazard ratios, which hold the other terms fixed, for the rest."""

    fitted: Cox
    column = "median"
    is_observed = True

    @property
    def measure(self) -> str:
        return "median survival"

    @property
    def quantity(self) -> str:
        return f"median of {self.name}"

    def scale(self, asked: str | None) -> str:
        if asked not in (None, "hazard_ratio"):
            raise ClusterFormulaError(
                f"A Cox fit compares hazards, so scale must be 'hazard_ratio', not {asked!r}. "
                "cluster_means gives each cluster's median survival."
            )
        self.fitted.require_refittable()
        return "hazard_ratio"

    def events(self, estimand: Estimand, of_cells: Ints) -> Ints:
        assert estimand.rows is not None
        labels = of_cells[estimand.rows.gathered().labels]
        return totals_by(labels, self.fitted.observations.extras["status"]).astype(np.int64)

    def means(
        self, estimand: Estimand, cells: Callable[[Floats, Floats], pd.DataFrame]
    ) -> pd.DataFrame:
        assert estimand.rows is not None
        clustered = estimand.rows.gathered()
        curves, method = survival_curves(self.fitted, clustered.labels, self.alpha, self.cov_type)
        counts = np.bincount(clustered.labels).astype(float)
        table = cells(counts, counts)
        medians = np.array([curve.medians() for curve in curves])
        if estimand.averaging.is_adjusted:
            table["observed"] = medians[:, 0]
            table["median"] = Standardisation(self.fitted, estimand).medians()
            return table.rename_axis(columns="Cox, standardised")
        table[["median", "ci_low", "ci_high"]] = medians
        return table.rename_axis(columns=method)

    def contrasted(self, term: ClusterTerm, adjusted: bool) -> Estimand:
        return hazards_estimand(self.fitted, term)

    def contrasts(
        self, estimand: Estimand, means: Means, pairs: tuple[Ints, Ints], scale: str
    ) -> Contrasts:
        hazards = LogHazards(self.fitted, estimand, means, self.cov_type)
        if not hazards.determines(*pairs).all():
            raise ClusterFormulaError(
                f"The hazard ratios of {estimand.term.call} cannot be estimated: a cluster "
                "coincides with the strata or with a level of a covariate, or is never at risk "
                "beside the others. Drop those strata or that covariate, or lower k."
            )
        return hazards.ratios(*pairs, self.alpha)

    def effects(self, estimand: Estimand, means: Means, changes: Changes, scale: str) -> Effects:
        return LogHazards(self.fitted, estimand, means, self.cov_type).effects(changes, self.alpha)


RESPONSES["mean"] = Response
RESPONSES["outcomes"] = _Outcomes
RESPONSES["survival"] = _Survival


def _require_estimable(estimand: Estimand, means: Means) -> None:
    term = estimand.term
    levels = np.unique(estimand.clusters[~means.is_determined])
    if len(levels):
        remedy = "Merge sparse levels, lower k, or use adjusted=False."
        if term.may_have_units:
            remedy += " Clusters of whole units are always collinear with unit fixed effects."
        raise ClusterFormulaError(
            f"The adjusted mean of cluster {', '.join(map(str, levels))} of {term.call} cannot be "
            "estimated: the cluster never meets some level of a covariate, or coincides with one. "
            + remedy
        )


def with_level(index: pd.Index, rows: Ints, labels: pd.Index, codes: Ints) -> pd.MultiIndex:
    """`index` at `rows`, with a further level. from_arrays would sort the labels."""
    outer = index if isinstance(index, pd.MultiIndex) else pd.MultiIndex.from_arrays([index])
    return pd.MultiIndex(
        levels=[*outer.levels, labels],  # type: ignore[list-item]
        codes=[*(np.asarray(own)[rows] for own in outer.codes), codes],  # type: ignore[list-item]
        names=[*outer.names, labels.name],
    )


def outcome_notes(outcome: str | None) -> list[str]:
    if outcome is None:
        return []
    return [
        f"The model is of the chance of {unquoted(outcome)}, the response's first level. For "
        "another level, code the response as 0 and 1."
    ]
