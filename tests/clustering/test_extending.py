"""A new method and two new column kinds, added without touching the package."""

import datetime
import inspect
import json
import pickle
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal

import clusterformula as cf
from clusterformula import hcluster, kcluster  # noqa: F401
from clusterformula.clustering.given import ReusedPartition
from clusterformula.clustering.kmeans import KMeans
from clusterformula.clustering.method import Method
from clusterformula.clustering.options import check_option
from clusterformula.clustering.rules import Breaks, Rule
from clusterformula.clustering.training import Clustering
from clusterformula.columns import ColumnKind, Reading, RowArgument
from clusterformula.formula.transforms import cluster_term


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantileBands(Method, tag="quantile bands"):
    trim: float = 0.0
    """The share of each tail that is ignored in placing the breaks."""

    def __post_init__(self):
        super().__post_init__()
        check_option("trim", self.trim, lambda trim: 0 <= trim < 0.5, "from 0 to 0.5")

    def cluster(self, training, k):
        weights = training.rows.weights
        shares = np.linspace(self.trim, 1 - self.trim, k + 1)[1:-1]
        last = np.searchsorted(np.cumsum(weights), shares * weights.sum() - 1e-9)
        centers = training.interval_centers(np.array([0, *(last + 1), len(weights)]))
        return Clustering(Breaks(training.space, centers, training.line[last]))


@cluster_term(QuantileBands, ReusedPartition)
def qcluster(*columns, k=None, trim=0.0, weights=None, partition=None):
    """Bands of equal size."""


@dataclass(frozen=True)
class ClockTime(ColumnKind, tag="clock time"):
    """One column, recognised by its contents, to two coordinates."""

    width = 2

    @classmethod
    def read(cls, column):
        if column.object_type != "time":
            return None
        hours = np.full(len(column.data), np.nan)
        hours[column.is_present] = [time.hour + time.minute / 60 for time in column.present_objects]
        return Reading(cls(column.name), hours)

    def encode(self, values):
        angle = values[0] * np.pi / 12
        return [np.cos(angle), np.sin(angle)]

    def decode(self, coordinates):
        hours = np.arctan2(coordinates[1], coordinates[0]) * 12 / np.pi
        return [hours.round(9) % 24]

    def texts(self, values, digits):
        return [f"{hours:.{digits}g} o'clock" for hours in values]


@dataclass(frozen=True)
class Cylinder(ColumnKind, tag="cylinder"):
    """Two columns, an angle and a height, asked for by a keyword, to three coordinates."""

    height_name: str
    radius: float

    keyword = "radius"
    width = 3
    contents = "numbers"

    @classmethod
    def declare(cls, kinds, option, values):
        return [cls(kinds[0].name, kinds[1].name, option), *kinds[2:]]

    @property
    def names(self):
        return (self.name, self.height_name)

    def encode(self, values):
        angle, height = values
        return [self.radius * np.cos(angle), self.radius * np.sin(angle), height]

    def decode(self, coordinates):
        return [np.arctan2(coordinates[1], coordinates[0]), coordinates[2]]

    def linear_factors(self, sources):
        return [f"np.cos({sources[0]})", f"np.sin({sources[0]})", sources[1]]


@cluster_term(KMeans)
def cylinder_cluster(*columns, k=None, radius=None):
    """k-means on the surface of a cylinder."""


@dataclass(frozen=True, eq=False)
class Sign(Rule, tag="sign"):
    zero: np.ndarray

    def label_coordinates(self, coordinates):
        return (coordinates[0] > self.zero[0]).astype(int)


@dataclass(frozen=True, eq=False, kw_only=True)
class AboveMean(Method, tag="above the mean"):
    def cluster(self, training, k):
        mean = np.average(training.line, weights=training.rows.weights)
        cuts = np.array([0, (training.line <= mean).sum(), training.distinct_count])
        return Clustering(Sign(training.space, training.interval_centers(cuts), np.array([mean])))


@cluster_term(AboveMean)
def above_mean(*columns):
    """Two clusters, by a rule of its own."""


@dataclass(frozen=True, eq=False)
class FlippedSign(Sign, tag="flipped sign"):
    def label_complete(self, columns):
        return super().label_complete(columns) ^ columns.row_values["flip"].astype(int)


@dataclass(frozen=True, eq=False, kw_only=True)
class Flipped(AboveMean, tag="flipped"):
    row_arguments: ClassVar = {
        **Method.row_arguments,
        "flip": RowArgument(lambda given, columns: np.asarray(given, float), at_predict=True),
    }

    def cluster(self, training, k):
        rule = super().cluster(training, k).rule
        return Clustering(FlippedSign(rule.space, **rule.to_state()))


@cluster_term(Flipped)
def flipped(*columns, flip=None, weights=None):
    """A term with a row argument that prediction needs, and one that it does not."""


def test_a_new_method_fits_and_predicts(engine, data):
    fit = smf.ols("y ~ C(qcluster(z, k=5))", data).fit()
    band_means = data.y.groupby(pd.qcut(data.z, 5, labels=False)).transform("mean")
    assert_allclose(fit.fittedvalues, band_means)
    assert_allclose(fit.predict(data.iloc[[7]]), band_means.iloc[[7]])
    assert repr(cf.partition(fit)).startswith("Partition of z: k=5, by quantile bands")


def test_a_new_method_owns_its_keywords(engine, data):
    assert list(inspect.signature(qcluster).parameters)[1:3] == ["k", "trim"]
    fit = smf.ols("y ~ C(qcluster(z, k=3, trim=0.2))", data).fit()
    assert cf.partition(fit).sizes.tolist() == [60, 30, 60]
    for keyword, message in [("trim=0.7", "from 0 to 0.5"), ("trin=0", "Did you mean trim=")]:
        with pytest.raises(Exception, match=message):
            smf.ols(f"y ~ C(qcluster(z, {keyword}))", data)


def test_a_keyword_that_no_method_takes_is_refused_at_definition():
    with pytest.raises(TypeError, match="takes trim=, but none"):

        @cluster_term(KMeans)
        def mistaken(*columns, trim=0.0):
            pass


def test_a_new_method_survives_pickle_and_json(engine, data, new):
    fit = smf.ols("y ~ C(qcluster(z, k=3, trim=0.2, weights=wt))", data).fit()
    restored = pickle.loads(pickle.dumps(fit))
    assert_array_equal(restored.predict(new), fit.predict(new))
    # Relearning in folds needs the method and its options.
    pd.testing.assert_frame_equal(cf.compare(restored, cv=3).table, cf.compare(fit, cv=3).table)
    saved = cf.Partition.from_json(cf.partition(fit).to_json())
    assert saved == cf.partition(fit)
    assert_allclose(smf.ols("y ~ C(qcluster(z, partition=saved))", data).fit().params, fit.params)


def test_a_new_method_is_relearned_in_each_fold(engine, data):
    train = data.iloc[:100]
    test = data.iloc[100:]
    median = np.sort(train.z)[49]
    means = train.y.groupby(train.z > median).mean()
    expected = np.sqrt(np.mean((test.y - (test.z > median).map(means)) ** 2))
    folds = [(np.arange(100), np.arange(100, 150))]
    table = cf.compare("y ~ C(qcluster(z, k=2))", data, cv=folds).table
    assert table.loc["cluster", "cv_rmse"] == pytest.approx(expected)
    table = cf.select_k("y ~ C(qcluster(z))", data, k=[2, 4], cv=folds).table
    assert table.loc[2, "cv_rmse"] == pytest.approx(expected)


def test_a_new_rule_is_stored_by_its_tag(data):
    part = cf.partition(smf.ols("y ~ C(above_mean(z))", data).fit())
    assert json.loads(part.to_json())["rule"] == "sign"
    restored = cf.Partition.from_json(part.to_json())
    assert_array_equal(restored.assign(data), data.z > data.z.mean())


def test_row_arguments_reach_prediction_as_declared(engine, data):
    fit = smf.ols("y ~ C(flipped(z, flip=yes, weights=wt))", data).fit()
    labels = (data.z > np.average(data.z, weights=data.wt)) ^ (data.yes == 1)
    low, high = data.y.groupby(labels).mean()
    new = pd.DataFrame({"z": [5, 5, np.nan, -5], "yes": [0, 1, 0, 1]})
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), [high, low, np.nan, high])
    with pytest.raises(Exception, match="Write flip= in the call"):
        smf.ols("y ~ C(flipped(z, **dict(flip=yes)))", data)


@pytest.fixture
def shifts():
    """Night, across midnight, and noon."""
    hours = np.tile([23, 0, 1, 11, 12, 13], 10)
    frame = pd.DataFrame({"hour": hours, "at": [datetime.time(hour) for hour in hours]})
    frame["is_noon"] = np.isin(hours, [11, 12, 13])
    frame["z"] = np.random.default_rng(0).normal(size=len(frame))
    frame["y"] = 5.0 * frame.is_noon + frame.z
    return frame


@pytest.mark.parametrize("term", ["kcluster", "hcluster"])
def test_a_new_kind_is_encoded_and_decoded(engine, shifts, term):
    fit = smf.ols(f"y ~ C({term}(at, k=2))", shifts).fit()
    part = cf.Partition.from_json(cf.partition(fit).to_json())
    assert part.describe() == ["near at 12 o'clock", "near at 0 o'clock"]
    assert_allclose(part.centers["at"], [12, 0])
    new = pd.DataFrame({"at": [datetime.time(22, 30), None, datetime.time(9)]})
    assert_array_equal(part.assign(new), [1, -1, 0])
    night, noon = shifts.y.groupby(shifts.is_noon).mean()
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(new), [night, np.nan, noon])
    with pytest.raises(cf.ClusterFormulaError, match=r"holds numbers, but .* clock times"):
        part.assign([3.0])


def test_the_coordinates_of_a_kind_count_as_one_standardised_column(shifts):
    angle = shifts.hour * np.pi / 12
    part = cf.kmeans(shifts[["z", "at"]], k=1)
    common = np.sqrt(np.cos(angle).var() + np.sin(angle).var())
    assert_allclose(part.space.scales, [shifts.z.std(), common, common])
    assert part.within_ss.sum() == pytest.approx(2 * (len(shifts) - 1))
    assert_array_equal(cf.kmeans(shifts[["at"]], k=2).space.scales, [1, 1])


def test_a_new_kind_enters_the_linear_formula_as_its_coordinates(engine, shifts):
    table = cf.compare("y ~ C(kcluster(at, k=2))", shifts, cv=3).table
    line = smf.ols("y ~ np.cos(hour * np.pi / 12) + np.sin(hour * np.pi / 12)", shifts).fit()
    assert table.loc["linear", "sse"] == pytest.approx(line.ssr)


def test_a_kind_may_span_columns_and_be_asked_for_by_keyword(engine, shifts):
    shifts["angle"] = shifts.hour * np.pi / 12
    fit = smf.ols("y ~ C(cylinder_cluster(angle, z, k=2, radius=50))", shifts).fit()
    restored = pickle.loads(pickle.dumps(fit))
    part = cf.partition(restored)
    assert part.columns == ["angle", "z"]
    assert_array_equal(part.assign(shifts), ~shifts.is_noon)
    assert_allclose(part.centers["z"], shifts.z.groupby(~shifts.is_noon).mean())
    assert cf.stability(fit, resamples=3).jaccard.tolist() == [1, 1]
    table = cf.compare(restored, cv=3).table
    line = smf.ols("y ~ np.cos(angle) + np.sin(angle) + z", shifts).fit()
    assert table.loc["linear", "sse"] == pytest.approx(line.ssr)
    assert table.loc["cluster", "cv_rmse"] < 1.2 * shifts.z.std()
