"""The comparison of specifications whose rows are in memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from clusterformula.arrays import Floats
from clusterformula.comparison.crossfit import Candidate, CrossFitter
from clusterformula.comparison.folds import plan_folds
from clusterformula.comparison.formulas import derived_terms, extra_terms, redundant_pruned
from clusterformula.comparison.nesting import (
    Geometry,
    Outcome,
    checked_cov_type,
    least_squares_test,
    likelihood_ratio_test,
    wald_test,
)
from clusterformula.comparison.report import (
    DEVIANCE,
    LOG_LOSS,
    SQUARED_ERROR,
    Comparison,
    Loss,
    Validation,
    comparison_of,
    dropped_rows_note,
    least_squares_row,
)
from clusterformula.comparison.scores import score
from clusterformula.comparison.study import Specification, Study
from clusterformula.comparison.testset import score_test_set
from clusterformula.errors import own_errors
from clusterformula.model.algebra import triangle
from clusterformula.model.refit import Estimator
from clusterformula.progress import tracked


class Request(NamedTuple):
    """The keywords of `compare`."""

    also: Mapping[str, str]
    cv: Any
    repeats: int | None
    groups: Any
    test: Any
    cov_type: str | None
    seed: int
    progress: bool


def compare_in_memory(study: Study, request: Request) -> Comparison:
    specifications, geometry = _specifications(study, request.also)
    estimator, names = study.estimator, list(specifications)
    default = "HC3" if estimator.family is None and estimator.cov_type == "nonrobust" else estimator.cov_type
    cov_type = checked_cov_type(request.cov_type or default, estimator.cov_type)
    is_unchanged = len(study.rows) == len(study.fitted.kept)
    fits = {
        name: study.fitted.result if name == "cluster" and is_unchanged else study.fit(spec)
        for name, spec in specifications.items()
    }
    training = {name: _training_row(estimator, specifications[name].formula, fit) for name, fit in fits.items()}

    def test(restricted: str, full: str, constraints: Floats) -> Outcome:
        def refit() -> Any:
            return estimator.with_covariance(fits[full], cov_type)

        def highest_leverage() -> float:
            whitened = geometry.spans[full].coefficients.T @ specifications[full].columns
            return float((np.square(whitened).sum(axis=0) * estimator.response.weights).max())

        if estimator.family is None:
            return least_squares_test(fits[full], cov_type, constraints, highest_leverage, refit)
        if cov_type != "nonrobust":
            return wald_test(f"{cov_type} Wald chi-squared", refit(), constraints, is_f=False)
        return likelihood_ratio_test(
            training[restricted]["deviance"], training[full]["deviance"], fits[full].scale, len(constraints)
        )

    tests = geometry.tests(names, test)
    validations, notes = {}, dropped_rows_note(len(study.frame), len(study.rows))
    designs = [spec.design for spec in specifications.values()]
    if request.cv is not None:
        plan = plan_folds(study, request.cv, request.repeats, request.groups, request.seed)
        fitter = CrossFitter(study, [Candidate(design, {}) for design in designs])
        predictions = [fitter.predict(fold) for fold in tracked(plan.folds, "Cross-validating", request.progress)]
        scores = score(estimator, estimator.response, plan.folds, predictions, plan.groups, not plan.is_shuffled)
        validations["cv"] = Validation(plan.description, scores)
        notes += fitter.notes()
    if request.test is not None:
        spans = [geometry.spans[name] for name in names]
        scores, test_notes = score_test_set(study, request.test, designs, list(fits.values()), spans, request.groups)
        validations["test"] = Validation(f"test set of {scores.scored:,} rows", scores)
        notes += test_notes
    return comparison_of(
        estimator.name, loss_of(estimator), training, fits, tests, validations, geometry.is_nested, notes
    )


def loss_of(estimator: Estimator) -> Loss:
    return SQUARED_ERROR if estimator.family is None else LOG_LOSS if estimator.is_binary else DEVIANCE


def _specifications(study: Study, also: Mapping[str, str]) -> tuple[dict[str, Specification], Geometry]:
    """Every specification on the rows that all can use."""
    with own_errors():
        terms = derived_terms(study.design, study.frame)
        terms.update(
            {name: extra_terms(study.design, study.response, name, text, study.frame) for name, text in also.items()}
        )
    extra_names = {**study.names, **study.caller_names}
    for name in also:
        study.keep_rows_of(study.build(terms[name], extra_names))
    specifications = {
        name: study.build(own, extra_names if name in also else study.names) for name, own in terms.items()
    }
    geometry = _geometry(study, specifications)
    if slimmer := redundant_pruned(
        {name: spec.design for name, spec in specifications.items()}, geometry.columns, terms["cluster"]
    ):
        specifications.update({name: study.build(own, study.names) for name, own in slimmer.items()})
        geometry = _geometry(study, specifications)
    if not geometry.is_nested("cluster", "combined"):
        del specifications["combined"]
    for name, formula in {"cluster": study.formula, **also}.items():
        specifications[name] = specifications[name]._replace(formula=formula)
    for name in ("cluster", *also) if also else ():
        study.check(specifications[name].design)
    return specifications, geometry


def _geometry(study: Study, specifications: Mapping[str, Specification]) -> Geometry:
    columns = {name: spec.columns for name, spec in specifications.items()}
    factor = triangle(np.concatenate(list(columns.values())), study.estimator.response.weights)
    return Geometry(factor, {name: len(own) for name, own in columns.items()})


def _training_row(estimator: Estimator, formula: str, fit: Any) -> dict[str, Any]:
    observed, weights, _, offset, link = estimator.response
    if estimator.family is None:
        return least_squares_row(formula, fit, weights.sum())
    predicted = link.inverse(fit.model.exog @ np.asarray(fit.params) + offset)
    everything = np.arange(len(observed))
    null = estimator.predict_held_out(np.ones((1, len(observed))), everything, everything)
    deviance, null_deviance = estimator.loss(observed, np.array([predicted, null])) @ weights
    sse, mean = weights @ np.square(observed - predicted), deviance / weights.sum()
    with np.errstate(divide="ignore", invalid="ignore"):
        row = {
            "formula": formula,
            "n": len(observed),
            "df_model": int(fit.df_model),
            "sse": sse,
            "rmse": np.sqrt(sse / weights.sum()),
            "r2": 1 - deviance / null_deviance,
            "aic": fit.aic,
            "bic": fit.bic_llf if hasattr(type(fit._results), "bic_llf") else fit.bic,
        }
    return {
        **row,
        "deviance": deviance,
        "mean_deviance": mean,
        **({"log_loss": LOG_LOSS.shown(mean)} if estimator.is_binary else {}),
    }
