"""Choosing k by held-out error, and measuring what the choice itself costs.

Each k is a candidate on the same folds. The choice is then repeated inside each fold's training
rows, on folds within folds, which gives the error of choosing and then fitting. Where they can, the
other outer folds serve as those inner ones, so that one fit serves several.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.clustering.options import checked_counts
from clusterformula.clustering.training import TooFewRowsError
from clusterformula.comparison.folds import DEFAULT_FOLDS, Fold, Part, Plan, shuffled_folds
from clusterformula.comparison.formulas import (
    derived_terms,
    formula_text,
    with_count,
    with_one_cluster,
)
from clusterformula.comparison.given_fits import GivenFits, local_fit
from clusterformula.comparison.memory_source import MemorySource
from clusterformula.comparison.pipeline import dropped_rows_notes, row_order_notes, solved
from clusterformula.comparison.relearning import Candidate, Relearner
from clusterformula.comparison.result import Selection
from clusterformula.comparison.scores import FoldFits, FoldLosses, Scores
from clusterformula.comparison.source import Request
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.callers import caller_names
from clusterformula.formula.term import ClusterTerm
from clusterformula.models.base import Model
from clusterformula.models.terms import TermChoice
from clusterformula.progress import tracked
from clusterformula.reporting.responses import outcome_notes
from clusterformula.solvers.estimator import Estimator, Loss, Result

# K folds taken in pairs need (K - 1) / 2 fits each, so up to 11 they cost no more than these.
_INNER_FOLDS = 5
_MOST_PAIRED_FOLDS = 2 * _INNER_FOLDS + 1
# Any two of 13 places lie in exactly one shift of these, modulo 13: the lines of the projective
# plane of order 3. So 13 fits serve the 45 pairs of ten folds, and train on 60 to 80% of the rows.
_PLACES = 13
_DIFFERENCE_SET = (0, 1, 3, 9)
# With fewer folds, or fewer rows or groups, those fits would have too little to learn from.
_FEWEST_FOLDS_IN_SETS = 10
_FEWEST_UNITS_IN_SETS = 10_000
# Up to so many distinct training rows, an outer fold's clusters are those of a fresh fit.
_EXACT_OUTER_ROWS = 50_000


class NestedLosses(NamedTuple):
    outer: FoldLosses
    inner: list[FoldLosses]
    """Of the folds within the outer fold's training rows."""


class _Job(NamedTuple):
    """One set of fits, and the rows to score with them."""

    train: Callable[[], Part]
    """Called when the job runs, since all jobs' rows together would fill the memory."""
    uses: list[tuple[Part, list[list[FoldLosses]]]]
    """Rows, each with the lists that their losses go to."""
    exact_up_to: int = 0


def _nested_losses(
    estimator: Estimator,
    relearner: Relearner,
    candidates: Sequence[Candidate],
    plan: Plan,
    request: Request,
) -> list[NestedLosses]:
    """One for each fold of `plan`."""
    outer: list[FoldLosses] = []
    inner: list[list[FoldLosses]] = [[] for _ in plan.folds]
    jobs = [_plain_job(fold, outer)._replace(exact_up_to=_EXACT_OUTER_ROWS) for fold in plan.folds]
    jobs += _inner_jobs(plan, inner, np.random.default_rng(request.seed))
    for job in tracked(jobs, "Choosing k", request.progress):
        train = job.train()
        relearned = relearner.relearn(candidates, train, job.exact_up_to)
        fits = FoldFits.trained(estimator, relearned.layouts, relearned.part(train))
        for test, destinations in job.uses:
            losses = fits.score(relearned.part(test))
            for destination in destinations:
                destination.append(losses)
    return list(map(NestedLosses, outer, inner))


def _plain_job(fold: Fold, destination: list[FoldLosses]) -> _Job:
    return _Job(lambda: fold.train, [(fold.test, [destination])])


def _inner_jobs(plan: Plan, inner: list[list[FoldLosses]], rng: np.random.Generator) -> list[_Job]:
    folds = plan.folds
    is_one_round = plan.scheme.is_shuffled and plan.scheme.appearances == 1
    if is_one_round and 2 < len(folds) <= _MOST_PAIRED_FOLDS:
        return [_job_without(members, folds, inner) for members in _left_out_together(plan)]
    return [
        _plain_job(own, destination)
        for fold, destination in zip(folds, inner, strict=True)
        for own in _inner_folds(fold, plan, rng)
    ]


def _left_out_together(plan: Plan) -> list[Sequence[int]]:
    """Sets of folds, such that any two folds are together in exactly one."""
    count = len(plan.folds)
    units = np.count_nonzero(plan.counts if plan.groups is None else np.bincount(plan.groups))
    if count < _FEWEST_FOLDS_IN_SETS or units < _FEWEST_UNITS_IN_SETS:
        return list(combinations(range(count), 2))
    lines = [[(start + step) % _PLACES for step in _DIFFERENCE_SET] for start in range(_PLACES)]
    sets = [[place for place in line if place < count] for line in lines]
    return [members for members in sets if len(members) > 1]


def _job_without(members: Sequence[int], folds: list[Fold], inner: list[list[FoldLosses]]) -> _Job:
    """The other folds serve as inner folds: a fit without i and j scores i for j, and j for i."""
    first, *others = (folds[member] for member in members)
    train = partial(reduce, Part.without, [other.test for other in others], first.train)
    uses = [(folds[i].test, [inner[j] for j in members if j != i]) for i in members]
    return _Job(train, uses)


def _inner_folds(fold: Fold, plan: Plan, rng: np.random.Generator) -> list[Fold]:
    """The user's other folds where they fit inside this one, which keeps their order in time."""
    others = []
    for other in plan.folds[:_MOST_PAIRED_FOLDS]:
        within = Fold(other.train.within(fold.train), other.test.within(fold.train))
        if len(within.train.rows) and len(within.test.rows):
            others.append(within)
    can_reuse = others and not plan.scheme.is_shuffled and len(plan.folds) < _MOST_PAIRED_FOLDS
    rows = fold.train.rows
    units = rows if plan.groups is None else np.unique(plan.groups[rows])
    if can_reuse or len(units) < 2:
        return others
    return shuffled_folds(fold.train, plan.counts, plan.groups, _INNER_FOLDS, rng)


def select_k(
    model: Any,
    data: Any = None,
    *,
    k: Iterable[int] = range(1, 11),
    cv: Any = DEFAULT_FOLDS,
    repeats: int | None = None,
    groups: Any = None,
    seed: int = 0,
    term: TermChoice = None,
    progress: bool = True,
) -> Selection:
    """Choose the number of clusters by cross-validation.

    Takes the smallest k within one paired standard error of the best. With k=1 there are no
    clusters.

    Parameters
    ----------
    model, data, cv, repeats, groups, seed, progress
        As in `compare`. The term's own ``k`` or ``height`` is replaced.
    k : iterable of int, default 1 to 10
        The values to try. Those above the number of distinct rows, or that cannot meet the term's
        ``min_size``, are left out.
    term : int or str, optional
        As in `partition`.

    Returns
    -------
    Selection

    Examples
    --------
    >>> x = np.repeat([0.0, 10.0, 20.0], 20) + np.tile(np.linspace(0, 1, 20), 3)
    >>> data = pd.DataFrame({"x": x, "y": np.repeat([0, 5, 1], 20) + np.cos(40 * x)})
    >>> cf.select_k("y ~ C(kcluster(x))", data, k=range(1, 6)).k
    3
    """
    asked = checked_counts(k)
    if cv is None:
        raise ClusterFormulaError("select_k chooses by held-out error, so it needs cv=.")
    names = caller_names()
    fitted = _fit_with_any_k(model, data, names, term)
    chosen = fitted.term(term)
    if chosen.method.is_fixed:
        raise ClusterFormulaError(
            f"The clusters of {chosen.call} are given, so there is no k to choose. Leave that "
            "keyword out."
        )
    request = Request(cv=cv, repeats=repeats, groups=groups, seed=seed, progress=progress)
    return _select(MemorySource(GivenFits.of_one(fitted, {}, names), names), chosen, asked, request)


def _fit_with_any_k(model: Any, data: Any, names: Mapping[str, Any], term: TermChoice) -> Model:
    try:
        return local_fit(model, data, names)
    except TooFewRowsError:
        if term is not None or not isinstance(model, str):
            raise
        # The formula's own k is about to be replaced, so it need not suit the data.
        return local_fit(with_one_cluster(model, data, names), data, names)


def _select(
    source: MemorySource, term: ClusterTerm, asked: list[int], request: Request
) -> Selection:
    terms = derived_terms(source.own_design, source.examples)
    designs = source.prepare({name: terms[name] for name in ("cluster", "linear")}).designs
    plan = source.plan(request)
    obstacles = source.unscorable_notes(designs.values(), plan)
    if obstacles:
        raise ClusterFormulaError(obstacles[0])
    relearner = source.relearner(designs.values(), plan)
    counts, notes = _feasible(asked, term, relearner, plan)
    if term.method.limits_sizes:
        counts, size_notes = _fillable(counts, term, relearner, plan)
        notes += size_notes
    candidates = [Candidate(designs["cluster"], {str(term.call): count}) for count in counts]
    candidates.append(Candidate(designs["linear"], {}))
    loss = source.estimator.loss

    folds = []
    for outer, inner in _nested_losses(source.estimator, relearner, candidates, plan, request):
        # Each fold's k is chosen without its held-out rows, and scored as one more candidate.
        pick = _simplest_adequate(Scores.of(inner, plan.scheme, loss), len(counts)) if inner else 0
        folds.append(outer.select(np.array([*range(len(candidates)), pick])))
    scores = Scores.of(folds, plan.scheme, loss)
    if not scores.scored:
        causes = " ".join(scores.left_out_notes("held-out rows"))
        raise ClusterFormulaError(f"No held-out row could be scored. {causes}")
    best = int(scores.loss[: len(counts)].argmin())
    count = counts[_simplest_adequate(scores, len(counts))]
    notes += dropped_rows_notes(len(source.examples), len(source.frame_rows))
    notes += outcome_notes(source.outcome)
    notes += relearner.notes + scores.left_out_notes("held-out rows")
    notes += scores.separation_notes("held-out rows")
    if 0 < best == len(asked) - 1:
        notes.append(
            f"The error is lowest at k={counts[best]}, the largest tried. Larger values may do "
            "better still."
        )
    description = plan.scheme.description
    del plan, relearner  # The fit needs their memory.
    fit, fit_notes = _fit_with_count(source, term, count, request)
    *_, linear_rmse, nested_rmse = np.sqrt(scores.squared_error).tolist()
    *_, linear_loss, nested_loss = loss.shown(scores.loss).tolist()
    return Selection(
        table=_table(scores, counts, best, loss),
        k=count,
        fit=fit,
        nested_rmse=nested_rmse,
        nested_loss=nested_loss,
        linear_rmse=linear_rmse,
        linear_loss=linear_loss,
        notes=notes + fit_notes,
        _loss=loss,
        _description=description,
    )


def _table(scores: Scores, counts: list[int], best: int, loss: Loss) -> pd.DataFrame:
    table = pd.DataFrame(index=pd.Index(counts, name="k"))
    table["cv_rmse"] = np.sqrt(scores.squared_error[: len(counts)])
    if loss.raw_column:
        table[f"cv_{loss.raw_column}"] = scores.loss[: len(counts)]
    table[f"cv_{loss.column}"] = loss.shown(scores.loss[: len(counts)])
    for measure, values in zip(loss.further_measures, scores.further, strict=True):
        table[f"cv_{measure}"] = values[: len(counts)]
    differences = [scores.difference(position, best) for position in range(len(counts))]
    table[["difference", "ci_low", "ci_high"]] = np.array(differences) * loss.factor
    return table


def _fit_with_count(
    source: MemorySource, term: ClusterTerm, count: int, request: Request
) -> tuple[Result, list[str]]:
    terms = with_count(source.own_design, term, count)
    prepared = source.prepare({"chosen": terms})
    chosen = solved(source, prepared, "chosen", formula_text(source.response, terms))
    notes = row_order_notes(source, request, chosen, prepared.rows)
    return source.results({"chosen": chosen})["chosen"], notes


def _feasible(
    counts: list[int], term: ClusterTerm, relearner: Relearner, plan: Plan
) -> tuple[list[int], list[str]]:
    """Leave out each k that some fold has too few distinct rows for, rather than its rows."""
    fewest = min(relearner.distinct_count(term, fold.train, counts[-1]) for fold in plan.folds)
    if counts[0] > fewest:
        raise ClusterFormulaError(
            f"A fold has only {fewest} distinct rows to cluster, fewer than any k given. Try "
            "smaller values."
        )
    if counts[-1] <= fewest:
        return counts, []
    note = f"Values of k above {fewest} were left out: a fold has only that many distinct rows."
    return [count for count in counts if count <= fewest], [note]


def _fillable(
    counts: list[int], term: ClusterTerm, relearner: Relearner, plan: Plan
) -> tuple[list[int], list[str]]:
    """Leave out each k whose clusters cannot all meet the term's minimum size."""
    most = relearner.most_clusters(term, counts[-1], plan)
    cause = f"no more than {most} clusters were found that meet min_size, in all rows or in a fold"
    if counts[0] > most:
        raise ClusterFormulaError(f"Every k given is too large: {cause}. Lower k or min_size.")
    if counts[-1] == most:
        return counts, []
    note = f"Values of k above {most} were left out: {cause}."
    return [count for count in counts if count <= most], [note]


def _simplest_adequate(scores: Scores, count: int) -> int:
    """The first of the `count` candidates within one standard error of the best."""
    best = int(scores.loss[:count].argmin())
    return next(position for position in range(count) if scores.is_within_one_error(position, best))
