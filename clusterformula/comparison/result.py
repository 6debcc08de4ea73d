"""The results of `compare` and `select_k`: their figures, and how they print and plot.

Both report errors in one loss. Where that is shown as a root, as RMSE is, differences are kept in
the loss itself, and converted only for printing.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from clusterformula.digits import formatted, number
from clusterformula.models.pickling import keeping_design
from clusterformula.plots.errors import plot_comparison, plot_selection
from clusterformula.solvers.estimator import Loss
from clusterformula.storage.tagged import State, Storable
from clusterformula.tables import Heading, Printable, Report, Row, Table

_Self = TypeVar("_Self", bound="LossReport")

_HEADINGS = {"df_model": "df", "r2": "R-sq", "sse": "SSE", "aic": "AIC", "bic": "BIC"}
_SMALLEST_P_VALUE = 1e-4
_WITHIN_COMBINED = (
    "'cluster within combined' tests for a slope inside these clusters, not whether the truth is "
    "steps: it also rejects true steps whose edges the clusters miss."
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class LossReport(Printable, Storable):
    """A report of errors in one loss."""

    _loss: Loss

    def to_state(self) -> State:
        """:meta private:"""
        return {**vars(self), "_loss": self._loss._asdict()}

    @classmethod
    def from_state(cls: type[_Self], state: State) -> _Self:
        """:meta private:"""
        return cls(**{**state, "_loss": Loss(**state["_loss"])})

    def _in_shown_units(
        self, differences: pd.DataFrame, errors: "pd.Series[float]", baseline: float
    ) -> pd.DataFrame:
        """Differences in loss from `baseline`, in the units of `errors` and on their index."""
        differences = differences.reindex(errors.index)
        if not self._loss.is_shown_as_root:
            return differences
        # A difference of two squares is the difference of the roots times their sum.
        return differences.div((errors + baseline).replace(0.0, 1.0), axis=0)

    def _with_intervals(
        self, errors: pd.DataFrame, baseline: float, differences: pd.DataFrame
    ) -> pd.DataFrame:
        """Put intervals for differences from `baseline` around `errors["held_out"]`."""
        ends = self._in_shown_units(
            differences[["ci_low", "ci_high"]], errors["held_out"], baseline
        )
        return errors.join(baseline + ends)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Comparison(LossReport, tag="comparison"):
    """Specifications fitted to the same rows and scored on the same held-out rows.

    Attributes
    ----------
    table : DataFrame
        By specification: ``formula``, ``n``, ``df_model``, ``sse``, ``rmse``, ``r2``, ``aic`` and
        ``bic`` in training; ``cv_rmse``; and with ``test=``, ``test_sse`` and ``test_rmse``. Least
        squares adds their squares, ``cv_mse`` and ``test_mse``. GLMs add
        ``deviance`` (a total) and ``mean_deviance``, with ``cv_deviance`` and ``test_deviance``
        (means per row), and their ``r2`` is the share of deviance explained. Yes/no responses add
        ``log_loss``, ``cv_log_loss`` and ``test_log_loss``.
    tests : DataFrame
        By nested pair: ``restricted``, ``full``, ``test``, ``statistic``, ``df``, ``df_resid``,
        ``p_value``, and a ``note`` on why a test is undefined.
    differences : DataFrame
        Each specification's held-out loss minus the first's, such as ``linear``'s: ``estimate``,
        and a paired 95% interval in ``ci_low`` and ``ci_high``.
        From the test set if there is one. For least
        squares the loss is the mean squared error; the report shows differences in RMSE.
    best : str or None
        The clear held-out winner. A tie with a larger model containing it counts in its favour.
    verdict : str
        The held-out finding in one sentence.
    notes : list of str
        Rows that were left out, and anything else that qualifies the figures.
    """

    table: pd.DataFrame
    tests: pd.DataFrame
    differences: pd.DataFrame
    best: str | None
    verdict: str
    notes: list[str]
    _fits: Mapping[str, Any]
    _model: str
    _held_out: dict[str, str]
    """By "cv" and "test", how the rows were held out. The last decides the verdict."""

    @cached_property
    def fits(self) -> dict[str, Any]:
        """The fitted model of each specification, by name.

        For least squares and GLMs, statsmodels fits them when this is first read, or saved.
        """
        return dict(self._fits)

    def to_state(self) -> State:
        """:meta private:"""
        fits = dict(self.fits)
        for name, fit in fits.items():
            # statsmodels would write the whole frame with a fit that has no cluster term.
            if hasattr(fit, "model") and fit.model.exog is None:
                fits[name] = keeping_design(fit)
        state = {**super().to_state(), "fits": fits}
        del state["_fits"]
        return state

    @classmethod
    def from_state(cls, state: State) -> "Comparison":
        """:meta private:"""
        others = {name: own for name, own in state.items() if name != "fits"}
        return super().from_state({**others, "_fits": state["fits"]})

    def plot(self, ax: Any = None) -> Any:
        """Draw training against held-out error, and return the Axes.

        Each bar is the paired 95% interval of the difference from the first specification, so a
        bar that misses the dashed line marks a clear difference.
        """
        errors = pd.DataFrame({"training": self.table[self._loss.training_column]})
        if self._held_out:
            errors["held_out"] = self.table[f"{list(self._held_out)[-1]}_{self._loss.column}"]
            errors = self._with_intervals(errors, errors["held_out"].iloc[0], self.differences)
        return plot_comparison(errors, self._loss.label, ax)

    def _report(self) -> Report:
        rows = self.table["n"].iloc[0]
        return [
            Heading(f"Comparison of {self._model} specifications on {rows:,} rows"),
            Table([], [Row(str(name), (text,)) for name, text in self.table["formula"].items()]),
            Heading("Training fit (the rows that were fitted; not a measure of prediction)"),
            Table.of(formatted(self._training_figures())),
            *self._held_out_parts(),
            *self._test_parts(),
            Heading("Verdict"),
            self.verdict,
            *(f"Note: {note}" for note in self.notes),
        ]

    def _training_figures(self) -> pd.DataFrame:
        total = "sse" if self._loss.is_shown_as_root else "deviance"
        columns = ["df_model", total, self._loss.column, "r2", "aic", "bic"]
        shown = self.table.reindex(columns=list(dict.fromkeys(columns))).dropna(axis=1, how="all")
        headings = {**_HEADINGS, self._loss.column: self._loss.label, "deviance": "deviance"}
        return shown.rename(columns=headings).rename_axis(None)

    def _held_out_parts(self) -> Report:
        if not self._held_out:
            return []
        errors = pd.DataFrame(index=self.table.index.rename(None))
        for prefix in self._held_out:
            heading = f"{prefix.replace('cv', 'CV')} {self._loss.label}"
            errors[heading] = self.table[f"{prefix}_{self._loss.column}"]
        versus = f"vs {errors.index[0]}"
        interval = [versus, "95% low", "95% high"]
        deciding = errors.iloc[:, -1]
        differences = self._in_shown_units(self.differences, deciding, deciding.iloc[0])
        errors[interval] = differences.to_numpy()
        for prefix in self._held_out:
            for measure in self._loss.further_measures:
                heading = f"{prefix.replace('cv', 'CV')} {measure}"
                errors[heading] = self.table[f"{prefix}_{measure}"]
        where = " on the test set" if len(self._held_out) > 1 else ""
        return [
            Heading(f"Held-out error ({'; '.join(self._held_out.values())})"),
            Table.of(formatted(errors, alike=interval)),
            f"'{versus}' is the difference in {self._loss.label}{where}; negative is lower.",
        ]

    def _test_parts(self) -> Report:
        tests = self.tests
        if tests.empty:
            nothing = "No specification is nested in another, so there is nothing to test."
            return [Heading("Tests"), nothing]
        pairs = [f"{row.restricted} within {row.full}" for row in tests.itertuples()]
        table = formatted(tests[["statistic", "df"]], 4).set_axis(pairs)
        table["p-value"] = list(map(_p_value_text, tests["p_value"]))
        reasons = [f"Undefined: {note}." for note in dict.fromkeys(tests["note"]) if note]
        if "cluster within combined" in pairs:
            reasons.append(_WITHIN_COMBINED)
        methods = "; ".join(dict.fromkeys(tests["test"]))
        return [Heading(f"Tests of nested pairs ({methods})"), Table.of(table), *reasons]


def _p_value_text(p_value: float) -> str:
    if np.isnan(p_value):
        return "undefined"
    return f"<{_SMALLEST_P_VALUE}" if p_value < _SMALLEST_P_VALUE else f"{p_value:.4f}"


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class Selection(LossReport, tag="selection"):
    """The result of `select_k`.

    Attributes
    ----------
    table : DataFrame
        By k: ``cv_rmse``; the loss, ``cv_mse``, ``cv_deviance`` or ``cv_log_loss``; and the
        ``difference`` in that loss from the best k with its paired 95% interval, in ``ci_low``
        and ``ci_high``.
    k : int
        The smallest k within one paired standard error of the best.
    fit : results
        The model with that k. Its p-values are optimistic, since the response chose k.
    nested_rmse, nested_loss : float
        The held-out error of choosing k and then fitting, as RMSE and in the model's own loss.
    linear_rmse, linear_loss : float
        The same for the straight line, on the same folds.
    notes : list of str
        Values of k and rows that were left out.
    """

    table: pd.DataFrame
    k: int
    fit: Any
    nested_rmse: float
    nested_loss: float
    linear_rmse: float
    linear_loss: float
    notes: list[str]
    _description: str

    def plot(self, ax: Any = None) -> Any:
        """Draw the error by k, the choice and the straight line's error, and return the Axes."""
        errors = pd.DataFrame({"held_out": self.table[f"cv_{self._loss.column}"]})
        errors = self._with_intervals(errors, errors["held_out"].min(), self.table)
        return plot_selection(errors, self.k, self.linear_loss, self._loss.label, ax)

    def _report(self) -> Report:
        loss = self._loss
        interval = ["vs best", "95% low", "95% high"]
        errors = self.table[f"cv_{loss.column}"]
        differences = self.table[["difference", "ci_low", "ci_high"]]
        shown = self._in_shown_units(differences, errors, errors.min()).set_axis(interval, axis=1)
        shown.insert(0, f"CV {loss.label}", errors)
        labels = [f"k={k} (chosen)" if k == self.k else f"k={k}" for k in shown.index]
        return [
            Heading(f"Choice of k ({self._description})"),
            Table.of(formatted(shown, alike=interval).set_axis(labels)),
            f"'vs best' is the difference in {loss.label} from the k with the lowest.",
            Heading("Choice"),
            f"k={self.k} is the smallest k within one standard error of the best. Choosing k "
            f"this way and fitting it has a nested cross-validated {loss.label} of "
            f"{number(self.nested_loss)}; the straight line has "
            f"{number(self.linear_loss)}.",
            "The response was used to choose k, so p-values and intervals from the chosen fit are "
            "optimistic.",
            *(f"Note: {note}" for note in self.notes),
        ]
