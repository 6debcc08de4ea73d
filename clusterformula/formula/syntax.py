"""Reading and rewriting the Python expressions inside a formula.

All of it works on syntax trees, and evaluates nothing. Source that comes out is `tidy`, so equal
expressions have equal text, which other modules use as keys.
"""

import ast
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

# Strings come first, so that a backtick inside one is left alone.
_QUOTED = re.compile(r"""("(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')|`[^`]*`""")
_MOST_REMEMBERED = 1024


class Call(NamedTuple):
    """A call by bare name. Each part is source text, spaced in one standard way."""

    function: str
    arguments: tuple[str, ...]
    keywords: dict[str, str]
    """By name. `**options` is filed under its own text."""

    @classmethod
    def of(cls, node: ast.Call) -> "Call":
        keywords = {}
        for keyword in node.keywords:
            name = keyword.arg or ast.unparse(keyword)
            keywords[name] = ast.unparse(keyword.value)
        return cls(ast.unparse(node.func), tuple(map(ast.unparse, node.args)), keywords)

    @classmethod
    def read(cls, code: str) -> "Call | None":
        """The call that makes up all of `code`, if it is one."""
        node = parse(code)
        if not isinstance(node, ast.Call):
            return None
        return cls.of(node)

    def __str__(self) -> str:
        parts = list(self.arguments)
        for name, value in self.keywords.items():
            if name.startswith("*"):
                parts.append(name)
            else:
                parts.append(f"{name}={value}")
        return f"{self.function}({', '.join(parts)})"

    @property
    def argument_list(self) -> str:
        """An expression for the list of positional arguments."""
        return f"[{', '.join(self.arguments)}]"


def parse(code: str) -> ast.expr:
    """Python's syntax tree. formulaic's `quoted name` becomes a name that keeps its backticks."""
    quoted: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        name = match[1] or f"_quoted_{len(quoted)}_"
        quoted[name] = match[0]
        return name

    tree = ast.parse(_QUOTED.sub(stand_in, code).strip(), mode="eval").body
    if "`" in code:
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = quoted.get(node.id, node.id)
    return tree


@lru_cache(_MOST_REMEMBERED)
def tidy(code: str) -> str:
    """`code` spaced in the standard way, so that equal expressions compare equal."""
    return ast.unparse(parse(code))


def calls_in(code: str) -> Iterator[Call]:
    """Every call by bare name, outermost first."""
    return (
        Call.of(node)
        for node in ast.walk(parse(code))
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    )


def rewrite_calls(code: str, rewrite: Callable[[Call], Call | None]) -> str:
    """`code` with each call replaced by what `rewrite` returns for it, unless that is None."""

    class Rewriter(ast.NodeTransformer):
        def visit_Call(self, node: ast.Call) -> ast.AST:
            replacement = rewrite(Call.of(node))
            if replacement is None:
                return self.generic_visit(node)
            return parse(str(replacement))

    return ast.unparse(Rewriter().visit(parse(code)))


def names_in(code: str) -> set[str]:
    """The names that evaluating `code` looks up."""
    return {node.id.strip("`") for node in ast.walk(parse(code)) if isinstance(node, ast.Name)}


def mentions(code: str) -> set[str]:
    """The possible column names in `code`: x, Q("x"), frame.x or frame["x"], but not x(...)."""
    nodes = list(ast.walk(parse(code)))
    called = {id(node.func) for node in nodes if isinstance(node, ast.Call)}
    found = {column_name(node) for node in nodes if id(node) not in called}
    return {name for name in found if name is not None}


@lru_cache(_MOST_REMEMBERED)
def label(code: str) -> str:
    """What to call an argument: the column's own name, or else the expression."""
    node = parse(code)
    match node:
        case ast.Call(func=ast.Name(id="C"), args=[marked, *_]):
            return label(ast.unparse(marked))
    if isinstance(node, ast.Attribute):
        return code
    return column_name(node) or code


def column_name(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name.strip("`")
        case ast.Call(func=ast.Name(id="Q"), args=[ast.Constant(value=str(name))]):
            return name
        case ast.Subscript(slice=ast.Constant(value=str(name))):
            return name
    return None


def as_new_factor(code: str) -> str:
    """`as_factor` for code that was no factor before. formulaic cannot parse a bare f(x).g()."""
    node = parse(code)
    if isinstance(node, ast.Call) and "(" in ast.unparse(node.func):
        return f"I({code})"
    return as_factor(code)


def as_factor(code: str) -> str:
    """`code`, shielded from the formula's own operators if it needs that."""
    if isinstance(parse(code), ast.Name | ast.Call):
        return code
    return f"I({code})"
