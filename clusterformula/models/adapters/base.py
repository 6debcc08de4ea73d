"""Finding the adapter of a model class, and fitting that class again."""

import copy
import warnings
from typing import Any, ClassVar

import numpy as np
from statsmodels.base.model import Model

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.adapters.reading import FitReader
from clusterformula.models.covariance import CovarianceSettings
from clusterformula.models.estimators.base import Result, Solution
from clusterformula.models.factorization import Factorization
from clusterformula.models.observations import DesignRows

_ADAPTERS: dict[type, type["ModelAdapter"]] = {}


def adapter_for(result: Result) -> "ModelAdapter":
    """That of the model's own class. A user's subclass is read as its parent.

    One of statsmodels' own subclasses, such as GLMGam, is another model and is not.
    """
    for kind in type(result.model).__mro__:
        if kind in _ADAPTERS:
            return _ADAPTERS[kind](result)
        if issubclass(kind, Model) and kind.__module__.startswith("statsmodels."):
            break
    return ModelAdapter(result)


class ModelAdapter(FitReader):
    """Subclass it with ``model=`` to support a class. `FitReader` has the rest to override.

    This class itself serves the models that have no adapter: they can be summarised and saved.
    """

    solves_by_pseudo_inverse: ClassVar[bool] = False
    """Whether a column that is tiny beside another is silently taken for a redundant one."""
    is_closed_form: ClassVar[bool] = False
    """Whether fitting takes no steps, and so cannot stop short."""
    can_wait: ClassVar[bool] = False
    """Whether a comparison needs nothing from its refits, which a `detached` adapter can make."""

    def __init_subclass__(cls, model: type | tuple[type, ...] = (), **options: Any) -> None:
        super().__init_subclass__(**options)
        for kind in model if isinstance(model, tuple) else (model,):
            _ADAPTERS[kind] = cls

    def detached(self) -> "ModelAdapter":
        """For refitting later, when the user may have edited the rows, or removed the fit's."""
        twin = copy.copy(self)
        twin.endog = self.endog.copy()
        twin.row_arguments = copy.deepcopy(self.row_arguments)
        twin.settings = self.settings.take(np.arange(len(self.endog)))
        return twin

    def for_own_design(self) -> "ModelAdapter":
        """For fitting the same columns again, with options that others could not share."""
        return self

    def is_at(self, solution: Solution, columns: Factorization) -> bool:
        """Whether this fit is the estimator's `solution` for the same design and rows."""
        width = columns.span.width
        if len(self.coefficients) + self.absorbs_intercept != width:
            # Written with "0 +", a factor has a column more than it has beside an intercept.
            return False
        own = self.solved_coefficients
        return columns.gives_same_fit(own[:width], solution.coefficients[:width])

    @property
    def is_known(self) -> bool:
        """Whether there is more to read than its names."""
        return self.link is not None or self.estimator is not None

    @property
    def is_subclass(self) -> bool:
        """Whether the user's own class is being read as its parent, which it may not be."""
        return type(self.model) not in _ADAPTERS

    def shortfall(self, rows: DesignRows, solution: Solution | None) -> float:
        """About the squared distance from the optimum, in standard errors.

        A class without an estimator gets no `solution`, and goes by its own score.
        """
        if solution is None or self.estimator is None:
            return 0.0
        own = solution._replace(coefficients=self.solved_coefficients, least_probability=0.0)
        observations = rows.observations
        with np.errstate(all="ignore"):
            reached, least = (
                self.estimator.losses(observations, self.estimator.predict(at, rows))
                @ observations.weights
                for at in (own, solution._replace(least_probability=0.0))
            )
            # A separated fit may have no loss left to measure its dispersion by.
            if solution.is_separated or solution.least_probability:
                return float((reached - least) / observations.weights.mean())
            return float((reached - least) * observations.counts.sum() / least)

    def start_from(self, solution: Solution) -> Floats:
        """The estimator's `solution` as the class's own parameters."""
        return solution.coefficients[int(self.absorbs_intercept) :]

    def model_options(self) -> dict[str, Any]:
        """The constructor's keywords that do not depend on the rows."""
        return {}

    def fit_options(self, start: Floats) -> dict[str, Any]:
        """The keywords of ``fit``, apart from the covariance's. `start` is at the optimum."""
        return {}

    def new_model(self, exog: Any, rows: Ints, **formula: Any) -> Any:
        """A model like this one, for other columns on some of the fitted rows."""
        arguments = {keyword: values[rows] for keyword, values in self.row_arguments.items()}
        options = {**arguments, **self.model_options(), **formula}
        return type(self.model)(self.endog.iloc[rows], exog, **options)

    def fit(self, model: Any, start: Floats, settings: CovarianceSettings) -> Result:
        """Fit a model from `new_model`."""
        return model.fit(**self.fit_options(start), **settings.fit_options())

    def fit_collinear(
        self, model: Any, start: Floats, settings: CovarianceSettings, columns: Factorization
    ) -> Result:
        """`fit`, where columns are redundant by construction.

        They are when a cluster consists of whole levels of a factor in the same formula.
        """
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The design matrix is rank-deficient")
            return self.fit(model, start, settings)

    def with_covariance(self, cov_type: str) -> "ModelAdapter":
        """The same fit with another covariance, on a model of its own: fitting changes a model."""
        if cov_type == self.settings.kind:
            return self
        if self.can_refit:
            model = self.new_model(self.model.exog, np.arange(len(self.model.exog)))
            refitted = self.fit(model, self.parameters, self.settings.with_kind(cov_type))
            # Some classes take any cov_type, and ignore it.
            if adapter_for(refitted).settings.kind == cov_type:
                return adapter_for(refitted)
        raise ClusterFormulaError(
            f"This {self.name} fit cannot be given cov_type={cov_type!r} afterwards. Fit it "
            "with that covariance, and pass cov_type='fit'."
        )

    def require_accuracy(self, columns: Factorization, formula: str) -> None:
        """Refuse a design from which the class silently drops a column that is not redundant."""
        if self.solves_by_pseudo_inverse and self.condition(columns) > _condition_limit(columns):
            raise ClusterFormulaError(
                f"statsmodels cannot fit {formula} accurately: its columns differ too much in size "
                "or offset, and it drops one. Centre or rescale them, as in I(center(x)**2) or "
                "I(x / 1000)."
            )

    def condition(self, columns: Factorization) -> float:
        """Of the matrix that the class inverts."""
        return columns.condition


def _condition_limit(columns: Factorization) -> float:
    """Where statsmodels' pseudo-inverse, or else NumPy's count of the rank, gives a column up."""
    return 1 / max(1e-15, columns.columns.shape[1] * float(np.finfo(float).eps))
