"""What an expression means on rows other than those it was trained on, if anything.

`reapplied` sorts expressions into three kinds. Plain arithmetic on columns means the same anywhere.
A training statistic, such as x.mean(), is frozen: written into the source as a number. Whatever
still depends on other rows, such as x.rank(), is `TrainingOnly`, and is refused on new rows.

Any function may stand in a formula, so dependence is found by trial: a few rows are evaluated alone
and together, and compared with their values in place.
"""

import ast
import warnings
import zlib
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from clusterformula.arrays import Ints
from clusterformula.columns import as_frame
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.marked import unmarked, without_notes
from clusterformula.formula.syntax import mentions, names_in, parse

Evaluator = Callable[[Any], Any]
"""From a data frame, or a mapping of columns, to an expression's value."""

_SPREAD_ROWS = 6
# Of a column's largest value. Vectorised code may round differently on fewer rows.
_TOLERANCES = {"float32": 1e-5, "float64": 1e-11}

Compiler = Callable[[str], Evaluator]
"""From source to what evaluates it, with the formula's names and what its transforms learned."""


def telling_rows(frame: pd.DataFrame) -> Ints:
    """A few rows from end to end, with each column's extremes and its first gap.

    A gap exposes fillna(x.mean()), and an extreme a clip at a quantile.
    """
    rows = list(np.linspace(0, len(frame) - 1, _SPREAD_ROWS).astype(np.intp))
    for _, column in frame.items():
        is_missing = column.isna().to_numpy()
        rows.append(is_missing.argmax())
        if column.dtype.kind in "fiubmM" and not is_missing.all():
            rows += [column.argmin(), column.argmax()]
    return np.unique(rows)


def depends_on_other_rows(evaluate: Evaluator, frame: pd.DataFrame) -> bool:
    """Also true of a value from outside `frame`, which should hold only the columns in use."""
    if frame.empty:
        return True
    rows = telling_rows(frame)
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        # A statistic of one row warns, and the user never asked for it.
        warnings.simplefilter("ignore")
        whole = _columns(evaluate(frame))
        if any(len(column) != len(frame) for column in whole):
            return True
        in_place = [column.iloc[rows] for column in whole]
        sample = frame.iloc[rows]
        if _differs_apart(evaluate, sample, in_place):
            return True
        return _fills_gaps_from_others(evaluate, sample)


def are_identical(first: Any, second: Any) -> bool:
    """Whether two values of expressions agree to the bit."""
    pairs = zip(_columns(first), _columns(second), strict=True)
    return all(one.array.equals(other.array) for one, other in pairs)


def _differs_apart(
    evaluate: Evaluator, sample: pd.DataFrame, in_place: "list[pd.Series[Any]]"
) -> bool:
    positions = np.arange(len(sample))
    for part in [positions[::-1], *positions[:, None]]:
        try:
            apart = _columns(evaluate(sample.iloc[part]))
        except Exception:
            # Gaps alone may not show a column's type. Otherwise the other rows were needed.
            if sample.iloc[part].isna().any(axis=1).all():
                continue
            return True
        if not _agree(in_place, part, apart):
            return True
    return False


def _fills_gaps_from_others(evaluate: Evaluator, sample: pd.DataFrame) -> bool:
    """New rows may have gaps where these have none, which x.ffill() would fill."""
    rows = np.append(np.arange(len(sample)), [0, 0])
    gap = np.array([len(sample)])
    floats = [name for name, dtype in sample.dtypes.items() if dtype.kind == "f"]
    for name in floats:
        blanked = sample.iloc[rows].reset_index(drop=True)
        blanked.loc[gap, name] = np.nan
        try:
            together = _columns(evaluate(blanked))
            alone = _columns(evaluate(blanked.iloc[gap]))
        except Exception:
            # An expression that refuses gaps fills none.
            continue
        if not _agree(together, gap, alone):
            return True
    return False


def _agree(together: "list[pd.Series[Any]]", rows: Ints, apart: "list[pd.Series[Any]]") -> bool:
    if len(together) != len(apart) or any(len(column) != len(rows) for column in apart):
        return False
    return all(_is_close(one, rows, other) for one, other in zip(together, apart, strict=True))


def _is_close(together: "pd.Series[Any]", rows: Ints, apart: "pd.Series[Any]") -> bool:
    if together.dtype.kind == "f" and apart.dtype.kind in "fiu":
        expected = together.to_numpy(float, na_value=np.nan)
        found = apart.to_numpy(float, na_value=np.nan)
        size = np.abs(expected[np.isfinite(expected)]).max(initial=0)
        tolerance = _TOLERANCES.get(together.dtype.name.lower(), _TOLERANCES["float64"])
        return np.allclose(expected[rows], found, rtol=0, atol=tolerance * size, equal_nan=True)
    return _cells(together.iloc[rows]) == _cells(apart)


def _cells(column: "pd.Series[Any]") -> list[Any]:
    return column.astype(object).where(column.notna(), None).tolist()


def _columns(value: Any) -> "list[pd.Series[Any]]":
    """A column, a table, or a list of those, taken apart."""
    value = unmarked(value)
    value = getattr(value, "__wrapped__", value)
    if isinstance(value, dict):
        value = without_notes(value)
    if isinstance(value, list | tuple) and value and not pd.api.types.is_scalar(value[0]):
        return [column for item in value for column in _columns(item)]
    if np.ndim(value) == 2:
        return [column for _, column in pd.DataFrame(value, copy=False).items()]
    return [pd.Series(value, copy=False)]


def is_elementwise(code: str, columns: Collection[Any], value_of: Callable[[str], Any]) -> bool:
    """Whether `code` is only arithmetic on columns, and so needs no trial.

    `value_of` looks up any other name, such as np.log.
    """

    def holds(node: ast.AST) -> bool:
        match node:
            case ast.Constant():
                return True
            case ast.Name(id=name):
                return name.strip("`") in columns or np.isscalar(value_of(name))
            case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=name)]):
                return name in columns
            case ast.Call(func=ast.Name(id="I" | "C"), args=[operand, *_]):
                return holds(operand)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=owner)) as function, keywords=[]):
                if owner.strip("`") in columns:
                    return False
                is_ufunc = isinstance(value_of(ast.unparse(function)), np.ufunc)
                return is_ufunc and all(map(holds, node.args))
            case ast.BinOp(left=left, op=operator, right=right):
                return not isinstance(operator, ast.MatMult) and holds(left) and holds(right)
            case ast.Compare(left=left, comparators=others):
                return all(map(holds, [left, *others]))
            case ast.UnaryOp(operand=operand):
                return holds(operand)
            case ast.List(elts=items):
                return all(map(holds, items))
        return False

    return holds(parse(code))


def frozen(code: str, compiler: Compiler, data: Any) -> str:
    """`code`, with each part that reduces the rows of `data` to one value replaced by that value.

    It is left as it is where that would change its value on `data`.
    """
    freezer = _Freezer(compiler, data)
    rewritten = ast.unparse(freezer.generic_visit(parse(code)))
    if not freezer.has_frozen:
        return code
    try:
        is_same = are_identical(compiler(code)(data), compiler(rewritten)(data))
    except Exception:
        # A literal lacks the methods and the width of NumPy's scalars.
        return code
    return rewritten if is_same else code


class _Freezer(ast.NodeTransformer):
    def __init__(self, compiler: Compiler, data: Any) -> None:
        self._compiler = compiler
        self._data = data
        self.has_frozen = False

    def visit(self, node: ast.AST) -> ast.AST:
        if isinstance(node, ast.Lambda | ast.ListComp | ast.GeneratorExp | ast.DictComp):
            # These have variables of their own.
            return node
        if isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
            literal = self._literal_for(ast.unparse(node))
            if literal is not None:
                self.has_frozen = True
                return parse(literal)
        return self.generic_visit(node)

    def _literal_for(self, code: str) -> str | None:
        if not any(name in self._data for name in mentions(code)):
            return None
        try:
            value = self._compiler(code)(self._data)
        except Exception:
            # A branch that the expression never takes, or a transform's name without its call.
            return None
        return _literal(value)


def _literal(value: Any) -> str | None:
    """Source for a scalar that needs none of the caller's names."""
    if isinstance(value, pd.Timestamp | pd.Timedelta):
        return f"__import__('pandas').{type(value).__name__}({value.isoformat()!r})"
    if isinstance(value, np.generic) and value.dtype.kind in "fiub":
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return f"float('{value}')"
    if type(value) in (float, int, bool, str):
        return repr(value)
    return None


@dataclass(frozen=True)
class TrainingOnly:
    """An expression that has a value only on the training frame, and how to recognise that."""

    code: str
    outside: list[str]
    """The variables that hold rows but are not columns of the frame."""
    needs_only_columns: bool
    """Whether it would apply to a frame that has those variables as columns."""
    row_count: int
    checksums: dict[str, int]
    """By column."""

    def require_training_rows(self, data: Any) -> None:
        frame = _frame_of(data)
        if self.needs_only_columns and all(name in frame for name in self.outside):
            return
        if self._is_training_frame(frame):
            return
        if self.outside:
            raise ClusterFormulaError(
                f"{self.code} takes its rows from {', '.join(self.outside)}, outside the data, so "
                "it cannot be applied to other rows. Put the values in the data frame, and name "
                "its columns in the formula."
            )
        raise ClusterFormulaError(
            f"{self.code} depends on other rows, so it cannot be applied to new ones. Use center() "
            "or standardize(), or compute it as a column of both data frames first."
        )

    def _is_training_frame(self, frame: pd.DataFrame) -> bool:
        if len(frame) != self.row_count:
            return False
        shared = [(str(name), own) for name, own in frame.items() if str(name) in self.checksums]
        if self.checksums and not shared:
            return False
        return all(_checksum(column) == self.checksums[name] for name, column in shared)


class Reapplied(NamedTuple):
    """Expressions as new rows need them."""

    codes: tuple[str, ...]
    """With training statistics, such as x.mean(), at their values."""
    training_only: tuple[TrainingOnly, ...]


def reapplied(
    codes: Sequence[str], compiler: Compiler, data: Any, names: Mapping[str, Any]
) -> Reapplied:
    """`codes` may be a call's arguments, starred or not. `data` is the training data."""
    applied = []
    training_only = []
    for code in codes:
        listed = f"[{code}]"
        if code in _columns_of(data) or _is_elementwise(listed, compiler, _columns_of(data)):
            applied.append(code)
            continue
        frame = _frame_of(data)
        listed = frozen(listed, compiler, frame)
        applied.append(listed[1:-1])
        tried = listed if code.startswith("*") else listed[1:-1]
        used = frame.loc[:, frame.columns.isin(mentions(listed))]
        if depends_on_other_rows(compiler(tried), used):
            training_only.append(_training_only(code, listed, compiler, frame, names))
    return Reapplied(tuple(applied), tuple(training_only))


def rows_with_outside(code: str, frame: pd.DataFrame, names: Mapping[str, Any], rows: Ints) -> Any:
    """These rows of `frame`, and of any variable in `code` that runs alongside it."""
    part = frame.iloc[rows]
    outside: dict[str, Any] = {}
    for name in _outside_names(code, frame, names):
        value = names[name]
        if not isinstance(value, pd.Series | pd.DataFrame):
            if len(value) == len(frame):
                outside[name] = np.asarray(value)[rows]
        elif value.index.equals(frame.index):
            outside[name] = value.iloc[rows]
        elif len(value) == len(frame) and frame.index.isin(value.index).all():
            outside[name] = value.loc[part.index]
    if not outside:
        return part
    return {**dict(part.items()), **outside}


def _training_only(
    code: str, listed: str, compiler: Compiler, frame: pd.DataFrame, names: Mapping[str, Any]
) -> TrainingOnly:
    outside = [
        name
        for name in _outside_names(listed, frame, names)
        if frame.empty or len(names[name]) >= len(frame)
    ]
    used = mentions(listed)
    # Values from outside look the same on any frame, so there every column must vouch for it.
    is_from_columns = not outside and any(name in frame for name in names_in(listed))
    checksums = {
        str(name): _checksum(column)
        for name, column in frame.items()
        if name in used or not is_from_columns
    }
    return TrainingOnly(
        code=code,
        outside=outside,
        needs_only_columns=_is_elementwise(listed, compiler, [*frame.columns, *outside]),
        row_count=len(frame),
        checksums=checksums,
    )


def _is_elementwise(code: str, compiler: Compiler, columns: Any) -> bool:
    return is_elementwise(code, columns, lambda name: compiler(name)({}))


def _outside_names(code: str, frame: pd.DataFrame, names: Mapping[str, Any]) -> list[str]:
    found = []
    for name in sorted(names_in(code)):
        value = names.get(name)
        is_array = isinstance(value, list) or bool(getattr(value, "shape", ()))
        if name not in frame and is_array and hasattr(value, "__len__"):
            found.append(name)
    return found


def _columns_of(data: Any) -> Any:
    if isinstance(data, pd.DataFrame | Mapping):
        return data.keys()
    return _frame_of(data).columns


def _frame_of(data: Any) -> pd.DataFrame:
    """patsy takes any mapping, whose values need not be columns of one length."""
    if not isinstance(data, Mapping):
        return pd.DataFrame(as_frame(data), copy=False)
    columns = {name: pd.Series(own) for name, own in data.items() if np.ndim(own) == 1}
    return pd.DataFrame(columns)


def _checksum(values: "pd.Series[Any]") -> int:
    try:
        hashes = pd.util.hash_pandas_object(values, index=False)
    except TypeError:
        # Cells such as lists have no hash.
        hashes = pd.util.hash_pandas_object(values.map(repr), index=False)
    return zlib.crc32(hashes.to_numpy(dtype="<u8").tobytes())
