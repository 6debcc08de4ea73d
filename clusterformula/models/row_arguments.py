"""Finding a model's weights, exposure, status and groups for the rows of another sample.

statsmodels keeps them as bare arrays. The user may say where they are; otherwise they are taken
from the one column of the training frame that has the same values.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Floats, Ints
from clusterformula.errors import ClusterFormulaError
from clusterformula.solvers.rows import is_weight

# Loose enough for a weight that went through single precision.
_SAME_VALUE = 1e-6
_SIGNED = ("offset", "entry")


class Wording(NamedTuple):
    """How messages speak of the other sample, and of the keywords that the user gave it by."""

    rows: str
    frame: str
    option: Callable[[str], str]
    """The option that names a row argument."""
    example: Callable[[str, str], str]
    """That option, with the source of a value."""


_TEST_SET = Wording(
    rows="test rows",
    frame="test=",
    option=lambda keyword: "test_columns=",
    example=lambda keyword, value: f"test_columns={{{keyword!r}: {value}}}",
)


class RowArgumentFinder:
    """`training` holds the model's rows. `keywords` are those that the test rows need."""

    def __init__(
        self,
        training: pd.DataFrame,
        test: pd.DataFrame,
        named: Mapping[str, Any] | None,
        keywords: list[str],
        wording: Wording = _TEST_SET,
    ) -> None:
        self._wording = wording
        self._training = training
        self._test = test
        self._named = by_keyword({} if named is None else named, keywords)
        self.notes: list[str] = []

    def numbers(self, keyword: str, trained: Floats) -> Floats | None:
        """None for weights that the test rows do not have."""
        found = self.optional_numbers(keyword, trained)
        if found is not None:
            return found
        if not is_weight(keyword):
            raise _missing_error(keyword)
        self.notes.append(
            f"The model's {keyword} are not a column of both frames, so {self._wording.rows} "
            f"count equally. Name them in {self._wording.option(keyword)}."
        )
        return None

    def named_numbers(self, keyword: str) -> Floats:
        """Those that the user gave."""
        return self._checked_numbers(keyword, self._given(keyword))

    def optional_numbers(self, keyword: str, trained: Floats) -> Floats | None:
        """None if they were not named, and no column matches."""
        if keyword in self._named:
            return self.named_numbers(keyword)
        numeric = self._shared(self._training.select_dtypes(["number", "bool"]))
        transforms: list[Callable[[Floats], Floats]] = [np.asarray, np.log]
        if is_weight(keyword):
            transforms.append(np.reciprocal)  # A column of variances.
        with np.errstate(all="ignore"):
            for transform in transforms:
                found = {
                    name: transform(self._checked_numbers(keyword, self._test[name]))
                    for name, column in numeric.items()
                    if np.allclose(transform(_floats(column)), trained, _SAME_VALUE, atol=0)
                }
                if found:
                    return self._only(keyword, found)
        return None

    def labels(
        self,
        keyword: str,
        trained: Floats | Ints,
        column: str | None = None,
        rows: Ints | slice = slice(None),
    ) -> Ints:
        """Codes, from `column` or else from the one that splits those training `rows` alike."""
        if keyword in self._named:
            return self._codes(self._given(keyword))
        if column is not None and column in self._test:
            return self._codes(self._test[column])
        pattern = pd.factorize(trained)[0]
        found = {
            name: self._codes(self._test[name])
            for name, own in self._shared(self._training.iloc[rows]).items()
            if np.array_equal(pd.factorize(own)[0], pattern)
        }
        if not found:
            raise _missing_error(keyword)
        return self._only(keyword, found).astype(np.intp)

    def _shared(self, training: pd.DataFrame) -> pd.DataFrame:
        return training.loc[:, training.columns.isin(self._test.columns)]

    @staticmethod
    def _codes(labels: "pd.Series[Any]") -> Ints:
        return pd.factorize(labels, use_na_sentinel=False)[0]

    def _given(self, keyword: str) -> "pd.Series[Any]":
        given = self._named[keyword]
        if np.ndim(given) == 0:
            if given not in self._test:
                raise ClusterFormulaError(
                    f"{self._wording.option(keyword)} names {given!r}, which "
                    f"{self._wording.frame} lacks."
                )
            return pd.Series(self._test[given])
        is_aligned = not isinstance(given, pd.Series) or given.index.equals(self._test.index)
        if np.shape(given) != (len(self._test),) or not is_aligned:
            raise ClusterFormulaError(
                f"{self._wording.example(keyword, '...')} needs a column's name, or a value for "
                f"each of the {len(self._test):,} {self._wording.rows}, on their index."
            )
        return pd.Series(given)

    def _checked_numbers(self, keyword: str, given: "pd.Series[Any]") -> Floats:
        subject = f"The {self._wording.rows}' {keyword}"
        if not pd.api.types.is_numeric_dtype(given.infer_objects()):
            raise ClusterFormulaError(
                f"{subject} must be numbers, not {given.dtype}. Convert them."
            )
        values = _floats(given)
        if keyword not in _SIGNED and (values < 0).any():
            raise ClusterFormulaError(
                f"{subject} has negative values. Correct them, or drop those rows."
            )
        return values

    def _only(self, keyword: str, found: Mapping[Any, Any]) -> Floats:
        first, *others = found.values()
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            example = self._wording.example(keyword, repr(next(iter(found))))
            raise ClusterFormulaError(
                f"The model's {keyword} could be any of the columns {list(found)}, which differ in "
                f"the {self._wording.rows}. Say which, as in {example}."
            )
        return np.asarray(first)


def by_keyword(named: Mapping[str, Any], keywords: list[str]) -> dict[str, Any]:
    """Plain "weights" stands for a model's only kind of them."""
    if not isinstance(named, Mapping):
        raise ClusterFormulaError('test_columns= takes a dict, such as {"exposure": "years"}.')
    weights = list(filter(is_weight, keywords))
    aliases = {"weights": weights[0]} if len(weights) == 1 else {}
    for keyword in named:
        if aliases.get(keyword, keyword) not in keywords:
            raise ClusterFormulaError(
                f"test_columns= has {keyword!r}, but this model takes "
                f"{', '.join(map(repr, keywords)) or 'nothing'} for each row."
            )
    return {aliases.get(keyword, keyword): value for keyword, value in named.items()}


def _missing_error(keyword: str) -> ClusterFormulaError:
    return ClusterFormulaError(
        f"The test rows need their {keyword} too, and no column of both frames matches the "
        f"model's. Give a column's name or the values, as in test_columns={{{keyword!r}: ...}}."
    )


def _floats(column: "pd.Series[Any]") -> Floats:
    return column.to_numpy(float, na_value=np.nan)
