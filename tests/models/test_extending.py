"""A model class is supported by one subclass of Model, written outside the package."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import block_diag
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import KFold
from statsmodels.genmod.families import links
from statsmodels.regression.linear_model import OLS
from statsmodels.regression.quantile_regression import QuantReg

import clusterformula as cf
from clusterformula import kcluster  # noqa: F401
from clusterformula.models.base import Model
from clusterformula.solvers.estimator import Loss, Solution


class ToyQuantiles(QuantReg):
    pass


class Toy(Model, model=ToyQuantiles):
    link = links.Identity()
    loss = Loss("pinball loss", column="pinball", training_column="pinball")

    def solve(self, rows, factorization, start=None):
        chunk = rows.gathered()
        observations = chunk.observations
        columns = chunk.columns
        fit = QuantReg(observations.response, columns.T).fit(self.result.q)
        return Solution(fit.params, factorization.span)

    def predict(self, solution, rows):
        return solution.coefficients @ rows.columns

    def losses(self, observations, predicted):
        errors = observations.response - predicted
        return errors * (self.result.q - (errors < 0))

    def fit(self, model, start, settings):
        return model.fit(self.result.q)


def fitted(right, rows):
    return ToyQuantiles.from_formula(f"y ~ {right} + z", rows).fit(0.75)


def test_a_toy_model_is_compared_by_its_own_loss(engine, data):
    result = cf.compare(fitted("kcluster(x)", data), cv=KFold(3))
    for name, right in {"linear": "x", "cluster": "C(truth)"}.items():
        folds = KFold(3).split(data)
        predicted = [fitted(right, data.iloc[a]).predict(data.iloc[b]) for a, b in folds]
        expected = mean_pinball_loss(data.y, np.concatenate(predicted), alpha=0.75)
        assert result.table.loc[name, "cv_pinball"] == pytest.approx(expected, rel=1e-4)
    full = fitted("C(truth) + x", data)
    assert result.tests["statistic"][1] == pytest.approx(full.tvalues["x"] ** 2, rel=1e-3)
    assert result.best == "cluster"
    assert "CV pinball loss" in str(pickle.loads(pickle.dumps(result)))
    assert result.plot().get_xlabel() == "pinball loss"


def test_a_toy_model_chooses_k_and_gives_means(data):
    chosen = cf.select_k(fitted("kcluster(x, k=2)", data), k=range(1, 5), cv=3)
    assert chosen.k == 3
    expected = fitted("C(truth)", data).fittedvalues.groupby(data.truth).mean()
    assert_allclose(cf.cluster_means(chosen.fit)["mean"], expected, rtol=1e-4)


class Directions(OLS):
    """Regresses an angle's cosine and sine, and lists the coefficients of each in turn."""

    def fit(self):
        parts = [OLS(own(self.endog), self.exog).fit() for own in (np.cos, np.sin)]
        return SimpleNamespace(
            model=self,
            params=np.concatenate([part.params for part in parts]),
            cov_params=lambda: block_diag(*(part.cov_params() for part in parts)),
            df_resid=parts[0].df_resid,
            use_t=False,
        )


class Direction(Model, model=Directions):
    loss = Loss("circular error", column="circular", training_column="circular")

    @property
    def coefficients(self):
        return self.parameters

    def solve(self, rows, factorization, start=None):
        chunk = rows.gathered()
        fit = Directions(chunk.observations.response, chunk.columns.T).fit()
        return Solution(fit.params, factorization.span)

    def predict(self, solution, rows):
        cosines, sines = solution.coefficients.reshape(2, -1) @ rows.columns
        return np.arctan2(sines, cosines)

    def losses(self, observations, predicted):
        return 1 - np.cos(observations.response - predicted)

    def fit(self, model, start, settings):
        return model.fit()


def test_a_class_with_two_linear_predictors_is_tested_in_both(data, monkeypatch):
    # Only the sine differs between the clusters.
    data["angle"] = np.where(data.truth == 1, 1.0, -1.0) + data.z / 10
    fit = Directions.from_formula("angle ~ kcluster(x)", data).fit()
    result = cf.compare(fit, cv=3)
    parts = [
        OLS.from_formula(f"np.{own}(angle) ~ C(truth) + x", data).fit() for own in ("cos", "sin")
    ]
    expected = sum(part.wald_test(np.eye(4)[1:3], scalar=True).statistic * 2 for part in parts)
    assert result.tests["statistic"][0] == pytest.approx(expected)
    assert result.tests["df"].tolist() == [4, 2]
    assert result.table["cv_rmse"].isna().all()
    monkeypatch.delattr(Direction, "coefficients")
    with pytest.raises(cf.ClusterFormulaError, match=r"Define Direction\.coefficients"):
        cf.compare(fit, cv=3)
