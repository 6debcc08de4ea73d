"""A mixture of normal components that describes weighted, rounded rows well for its size.

`draw_points` and then `unrounded` turn the rows into plain points, which carry as much evidence
as the rows do. `best_mixture` fits those. Components are not groups: a skewed group may take
several, and `dips.py` joins them.

Invariant: the points depend only on the distinct rows, their weights and the seed. No step of the
fit is random.
"""

from math import comb
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from clusterformula.arrays import Floats, is_uniform
from clusterformula.clustering.algorithms.distinct import WeightedRows

# The limits in this module are empirical.
_MOST_POINTS = 2000
# Irrational, so that no draw falls on the border between two rows with round weights.
_OFFSET = 2**0.5 - 1
# Gaps below this share of their upper quartile are floating-point error.
_FLOAT_ERROR = 1e-9
# So few values are a grid, however they are spaced.
_FEW_VALUES = 15
# A grid is crowded if this share of its filled boxes have a filled neighbour on one side.
_CROWDED = 0.25
# The lightest box of a grid is tried as a count of up to so many.
_SMALL_COUNT = 10
# Counts have a variance equal to their mean. An estimate of that ratio may be up to this.
_NOISIEST_COUNTS = 4
_ORDER = 4
# On a coarse grid the differences keep some shape, which adds up to this share of a mean count.
# That is allowed for where a tail thins out: to a small count, or to the second share.
_SHAPE_LEFT = 0.08
_THIN_TAIL = 0.1
# Few boxes cannot show their noise, and are trusted for up to so many rows whatever it seems.
_COUNT_OF_FEW_VALUES = 100
# A row with so many times the median weight is a heap of rows, such as a column's zeros.
_HEAP = 30

# These are empirical (python -m tests.benchmarks.auto_k).
_MOST_COMPONENTS = 14
_FEWEST_POINTS = 3
_SEARCH_STEPS = 3
_FINALISTS = 2
_FINAL_STEPS = 10
# Log-likelihood per parameter, as a share of BIC's. Spare components are merged later.
_PENALTY = 0.85
# BIC asks too little of a small table, so the price is never less than for so many points.
_PRICED_POINTS = 200
# A component's own covariance is blended with the shared one, as if with so many more points.
_PRIOR_POINTS = 2
# Keeps covariances invertible. The points have unit variance.
_RIDGE = 1e-7
_SCORE = attrgetter("score")


def draw_points(rows: WeightedRows) -> Floats:
    """Equally weighted points, shape (columns, points), halved so that differences stay finite.

    Idea: draw as many as the rows are worth, evenly along the rows' order.

    Complexity: O(n d) for n rows that are all of one weight, and O(d n log n) otherwise.

    Source: Kish (1965), "Survey Sampling", for the effective number of rows.
    """
    running = np.cumsum(rows.weights)
    size = round(min(_effective_count(rows), _MOST_POINTS))
    drawn = np.searchsorted(running, (np.arange(size) + _OFFSET) * (running[-1] / size))
    points: Floats = rows.values.take(drawn, axis=1) / 2
    return points


def unrounded(points: Floats, rng: np.random.Generator) -> Floats:
    """Each value moved at random within its box, which is the stretch that rounds to it.

    So the gaps of a grid are not taken for dips. A gap wider than its neighbours stays open.
    """
    spread = np.empty_like(points)
    for column, target in zip(points, spread, strict=True):
        levels = _levels(column)
        gaps = np.diff(levels)
        if len(gaps) > 1:
            # An end gap has one neighbour, and may be twice that, as between logs of counts.
            before = np.append(2 * gaps[1], gaps[:-1])
            after = np.append(gaps[1:], 2 * gaps[-2])
            gaps = np.minimum(gaps, np.maximum(before, after))
        reach = np.pad(gaps, 1, mode="edge") / 2
        box = np.searchsorted(levels, column, side="right") - 1
        # Even steps through each box, in random order, add less noise than independent draws.
        order = np.lexsort([rng.random(len(box)), box])
        sizes = np.bincount(box)
        rank = np.argsort(order) - (np.cumsum(sizes) - sizes)[box]
        place = (rank + rng.random(len(box))) / sizes[box]
        target[:] = column - reach[box] + place * (reach[box] + reach[box + 1])
    return spread


def _levels(column: Floats) -> Floats:
    """The distinct values. 0.1 + 0.2 and 0.3 are the same one."""
    values = np.unique(column)
    if len(values) < 3:
        return values
    gaps = np.diff(values, prepend=-np.inf)
    return values[gaps > _FLOAT_ERROR * np.quantile(gaps[1:], 0.75, method="lower")]


def _effective_count(rows: WeightedRows) -> float:
    """How many independent observations the rows are worth.

    Rows tie by chance only on a crowded grid. Elsewhere a heavy row is one observation, not many.
    """
    if len(rows.weights) > _FEW_VALUES and is_uniform(rows.weights):
        return len(rows.weights)
    weights = rows.weights / rows.weights.max()
    capped = np.minimum(weights, _HEAP * np.median(weights))
    relative = capped / capped.max()
    kish = float(weights.sum() * relative.sum() / (relative * capped).sum())
    if kish >= _MOST_POINTS or not all(_is_grid(column / 2) for column in rows.values):
        return kish
    boxes = rows.take(np.lexsort(rows.values))
    if len(weights) > _FEW_VALUES and _share_adjacent(boxes.values) < _CROWDED:
        return kish
    return max(kish, _count_on_grid(boxes.weights))


def _share_adjacent(boxes: Floats) -> float:
    """The share of sorted boxes whose next along the first column is filled too."""
    ranks = np.unique(boxes[0], return_inverse=True)[1]
    is_in_line = (boxes[1:, 1:] == boxes[1:, :-1]).all(axis=0)
    return float(np.mean(is_in_line & (np.diff(ranks) == 1)))


def _count_on_grid(weights: Floats) -> float:
    """A box's weight may be a count or a sum of survey weights. Its noise tells them apart."""
    # Differences of a high order take out the density's shape. What is left, as a variance over a
    # mean, is the weight of one observation.
    differences = np.diff(weights / weights.max(), _ORDER)
    variance = np.square(differences).sum() / max(len(differences), 1) / comb(2 * _ORDER, _ORDER)
    noise = variance * weights.max() * (weights.max() / weights.mean())
    # Empty boxes are not seen, so the noise alone would be too low where the rows are sparse.
    by_noise = float(weights.sum() / (noise + np.quantile(weights, 0.1)))
    unit = _common_unit(weights)
    if unit is None:
        return by_noise
    as_counts = float(weights.sum() / unit)
    allowed = _NOISIEST_COUNTS * unit
    if weights.min() <= max(_SMALL_COUNT * unit, _THIN_TAIL * weights.mean()):
        allowed += _SHAPE_LEFT * weights.mean()
    if noise <= allowed:
        return as_counts
    if len(weights) <= _FEW_VALUES:
        return max(by_noise, min(as_counts, _COUNT_OF_FEW_VALUES))
    return by_noise


def _common_unit(weights: Floats) -> float | None:
    """A weight of which all are multiples, as counts are of 1."""
    lightest = float(weights.min())
    if lightest > _FLOAT_ERROR * weights.max():
        for parts in range(1, _SMALL_COUNT + 1):
            multiples = weights / lightest * parts
            if multiples.max() > parts and np.allclose(multiples, multiples.round(), _FLOAT_ERROR):
                return lightest / parts
    if (weights % 1 == 0).all():
        return 1.0
    return None


def _is_grid(column: Floats) -> bool:
    gaps = np.diff(_levels(column))
    return len(gaps) < _FEW_VALUES or bool(np.median(gaps) / 2**0.5 < gaps.min())


class _Form(NamedTuple):
    """What the components' covariances may be."""

    is_diagonal: bool
    is_shared: bool


_SIMPLEST = _Form(is_diagonal=True, is_shared=True)


class Mixture(NamedTuple):
    form: _Form
    means: Floats
    covariances: Floats
    """One for each component, or one for all: shape (components or 1, columns, columns)."""
    memberships: Floats
    """Shape (components, points)."""
    score: float
    """The penalised log-likelihood."""


def best_mixture(points: Floats) -> Mixture:
    """For centred points of about unit variance, shape (columns, points).

    Idea: split one component at a time, then merge them again, with a few steps of EM after each
    move. Do so with a shared diagonal covariance and with a shared full one; then let each
    component have its own. A penalised likelihood picks among them all.

    Complexity: O(n K d^2) a step, for n points and at most K components.

    Source: Dempster, Laird and Rubin (1977) for EM; Fraley and Raftery (2002), "Model-based
    clustering, discriminant analysis, and density estimation", for the choice among covariances.
    """
    fitter = _Fitter(points)
    searched = fitter.path(_SIMPLEST)
    finalists = fitter.finished(searched, _SIMPLEST)
    own_forms = [_Form(is_diagonal=True, is_shared=False)]
    if len(points) > 1:
        own_forms.append(_Form(is_diagonal=False, is_shared=False))
        correlated = _Form(is_diagonal=False, is_shared=True)
        path = fitter.path(correlated)
        searched += path
        finalists += fitter.finished(path, correlated)
        # Groups in one column alone are easily lost among the others. Try the flattest column.
        squares = np.square(points)
        flattest = (np.square(squares).sum(axis=1) / squares.sum(axis=1) ** 2).argmin()
        finalists += fitter.finished(_Fitter(points[[flattest]]).path(_SIMPLEST), _SIMPLEST)

    # Components with their own covariances need be no more numerous than those that share one.
    most = len(max(finalists, key=_SCORE).means)
    best_by_size = {len(found.means): found for found in sorted(searched, key=_SCORE)}
    starts = [found.memberships for size, found in best_by_size.items() if size <= most]
    for form in own_forms:
        tried = [fitter.fit(start, form, _SEARCH_STEPS) for start in starts]
        finalists += fitter.finished(tried, form)
    return max(finalists, key=_SCORE)


class _Fitter:
    def __init__(self, points: Floats) -> None:
        self._points = points
        self._width, self._count = points.shape
        self._products = (points[:, None] * points).reshape(-1, self._count)
        self._scatter = points @ points.T
        self._ridge = _RIDGE * np.eye(self._width)

    def path(self, form: _Form) -> list[Mixture]:
        """Mixtures from one component up to the most, and down again."""
        # A full covariance needs points to spare, or it could shrink to nothing in some direction.
        spare = 0 if form.is_diagonal else 3 * self._width
        most = min(_MOST_COMPONENTS, (self._count - spare) // _FEWEST_POINTS)
        path = [self.fit(np.ones((1, self._count)), form, 1)]
        for _ in range(most - 1):
            path.append(self.fit(self._split(path[-1]), form, _SEARCH_STEPS))
        for _ in range(most - 2):
            path.append(self.fit(_merged(path[-1]), form, _SEARCH_STEPS))
        return path

    def finished(self, mixtures: list[Mixture], form: _Form) -> list[Mixture]:
        """The best few, after more steps."""
        best = sorted(mixtures, key=_SCORE)[-_FINALISTS:]
        return [self.fit(found.memberships, form, _FINAL_STEPS) for found in best]

    def fit(self, memberships: Floats, form: _Form, steps: int) -> Mixture:
        for _ in range(steps):
            sizes = memberships.sum(axis=1) + _RIDGE
            means = memberships @ self._points.T / sizes[:, None]
            covariances = self._covariances(memberships, sizes, means, form)
            precisions = np.linalg.inv(covariances)
            slopes = (precisions @ means[:, :, None])[:, :, 0]
            offsets = np.log(sizes / self._count) - (slopes * means).sum(axis=1) / 2
            logs = slopes @ self._points
            if not form.is_shared:
                offsets -= np.linalg.slogdet(covariances)[1] / 2
                logs -= (precisions.reshape(len(sizes), -1) / 2) @ self._products
            logs += offsets[:, None]
            highest = logs.max(axis=0)
            logs -= highest
            # Smaller terms count for nothing, and underflow is slow.
            memberships = np.exp(np.maximum(logs, -50.0, out=logs), out=logs)
            totals = memberships.sum(axis=0)
            memberships /= totals
        likelihood = (highest + np.log(totals)).sum()
        if form.is_shared:
            # The terms that all components have in common.
            likelihood -= (precisions[0] * self._scatter).sum() / 2
            likelihood -= self._count * np.linalg.slogdet(covariances[0])[1] / 2
        score = likelihood - self._penalty(form, sizes, means, covariances)
        return Mixture(form, means, covariances, memberships, float(score))

    def _covariances(
        self, memberships: Floats, sizes: Floats, means: Floats, form: _Form
    ) -> Floats:
        shared: Floats = (self._scatter - (means.T * sizes) @ means) / self._count + self._ridge
        covariances = shared[None]
        if not form.is_shared:
            scatters = self._scatters(memberships, sizes, means) + _PRIOR_POINTS * shared
            covariances = scatters / (sizes + _PRIOR_POINTS)[:, None, None] + self._ridge
        if form.is_diagonal:
            covariances *= np.eye(self._width)
        return covariances

    def _scatters(self, memberships: Floats, sizes: Floats, means: Floats) -> Floats:
        squares = (memberships @ self._products.T).reshape(-1, self._width, self._width)
        scatters: Floats = squares - sizes[:, None, None] * means[:, None] * means[:, :, None]
        return scatters

    def _penalty(self, form: _Form, sizes: Floats, means: Floats, covariances: Floats) -> float:
        """A dimension in which the means hardly differ costs only the likelihood that it gains.

        So columns of noise do not make every further component dearer.
        """
        price = _PENALTY * np.log(max(self._count, _PRICED_POINTS)) / 2
        components = len(sizes)
        width = self._width
        parameters = len(covariances) * width * (width + 1) / 2
        if form.is_diagonal:
            parameters = len(covariances) * width
        whitened = np.linalg.solve(np.linalg.cholesky(covariances.mean(axis=0)), means.T)
        between = np.linalg.svd(whitened * np.sqrt(sizes), compute_uv=False) ** 2
        # The parameters that each further dimension of the means takes.
        added = width + components - 2 - 2 * np.arange(len(between))
        for_means = np.minimum(price * added, between / 2).sum()
        if form.is_diagonal:
            by_column = sizes @ np.square(means) / covariances.mean(axis=0).diagonal()
            for_means = min(for_means, np.minimum(price * components, by_column / 2).sum())
        return float(price * (parameters + components) + for_means)

    def _split(self, mixture: Mixture) -> Floats:
        """Halve the component, along a column or a principal axis, whose halves differ most."""
        memberships = mixture.memberships
        sizes = memberships.sum(axis=1) + _RIDGE
        scatters = self._scatters(memberships, sizes, mixture.means)
        whitener = np.linalg.inv(np.linalg.cholesky(mixture.covariances[0]))
        widest = np.linalg.eigh(whitener @ scatters @ whitener.T)[1][:, :, -1] @ whitener
        directions = np.concatenate(
            [
                np.broadcast_to(np.eye(self._width), scatters.shape),
                np.linalg.eigh(scatters)[1].transpose(0, 2, 1),
                widest[:, None],
            ],
            axis=1,
        )
        if len(sizes) == 1:
            directions = directions[:, :-1]  # Against its own covariance, no axis is the widest.
        variances = ((directions @ mixture.covariances[0]) * directions).sum(axis=2)
        labels = memberships.argmax(axis=0)
        gains = np.zeros(variances.shape)
        for level, mean in enumerate(mixture.means):
            along = directions[level] @ (self._points[:, labels == level] - mean[:, None])
            gains[level] = np.abs(along).sum(axis=1) ** 2 / max(along.shape[1], 1)
        level, axis = divmod(int((gains / variances).argmax()), gains.shape[1])
        is_beyond = directions[level, axis] @ (self._points - mixture.means[level, :, None]) > 0
        split = np.vstack([memberships, memberships[level] * is_beyond])
        split[level] *= ~is_beyond
        return split


def _merged(mixture: Mixture) -> Floats:
    """Join the two components that are closest by Ward's measure."""
    sizes = mixture.memberships.sum(axis=1) + _RIDGE
    offsets = mixture.means[:, None] - mixture.means
    distances = ((offsets @ np.linalg.inv(mixture.covariances[0])) * offsets).sum(axis=2)
    costs = distances / (1 / sizes[:, None] + 1 / sizes)
    costs[np.tril_indices(len(sizes))] = np.inf
    kept, dropped = divmod(int(costs.argmin()), len(sizes))
    merged = np.delete(mixture.memberships, dropped, axis=0)
    merged[kept] += mixture.memberships[dropped]
    return merged
