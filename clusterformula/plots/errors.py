"""Figures for choosing a specification or k: held-out errors, and the elbow and silhouette.

They draw the tables of `compare`, `select_k` and `scree`, and compute nothing. A table of errors
has the columns `held_out`, `ci_low` and `ci_high`.
"""

from typing import Any

import numpy as np
import pandas as pd

from clusterformula.plots.canvas import (
    BLUE,
    GREEN,
    GREY,
    POINTS_PER_INCH,
    RED,
    axes,
    largest_size,
    legend_above,
    literal,
    plain_numbers,
    split_off,
    whole_ticks,
    wrapped,
)

_LONGEST_NAME_IN_LEGEND = 16


def plot_comparison(errors: pd.DataFrame, loss: str, ax: Any) -> Any:
    names = [wrapped(str(name), 30, lines=3) for name in errors.index]
    name_width, name_height = largest_size(names, 10) / POINTS_PER_INCH
    ax = axes(ax, (max(7.0, 5.8 + name_width), 1.8 + max(0.45, name_height + 0.1) * len(errors)))
    first = names[0] if len(names[0]) <= _LONGEST_NAME_IN_LEGEND else "the first"
    rows = np.arange(len(errors))
    above = rows - 0.12
    below = rows + 0.12
    ax.plot(errors["training"], above, "s", color=GREY, markerfacecolor="white", label="training")
    if "held_out" in errors:
        ax.plot(errors["held_out"], below, "o", color=BLUE, label="held out")
        ax.hlines(
            below,
            errors["ci_low"],
            errors["ci_high"],
            color=BLUE,
            label=f"95% interval against {literal(first)}",
        )
        ax.axvline(errors["held_out"].iloc[0], color=GREY, linestyle="--", linewidth=1)
    ax.set_yticks(rows, list(map(literal, names)))
    ax.set(xlabel=loss, ylim=(len(errors) - 0.5, -0.5))
    plain_numbers(ax.xaxis)
    ax.locator_params(axis="x", nbins=6)
    legend_above(ax)
    return ax


def plot_selection(errors: pd.DataFrame, chosen: int, linear: float, loss: str, ax: Any) -> Any:
    ax = axes(ax)
    ax.plot(errors.index, errors["held_out"], "o-", color=BLUE, markersize=4, label="clusters")
    ax.vlines(
        errors.index,
        errors["ci_low"],
        errors["ci_high"],
        color=BLUE,
        alpha=0.5,
        label="95% interval against the best",
    )
    ax.plot(
        chosen,
        errors["held_out"][chosen],
        "o",
        color=RED,
        markersize=14,
        fillstyle="none",
        markeredgewidth=2,
        label=f"chosen: k={chosen}",
    )
    ax.axhline(linear, color=GREY, linestyle="--", label="linear")
    whole_ticks(ax.xaxis)
    plain_numbers(ax.yaxis)
    ax.set(xlabel="number of clusters, k", ylabel=f"cross-validated {loss}")
    legend_above(ax)
    return ax


def plot_scree(table: pd.DataFrame, ax: Any) -> Any:
    elbow = axes(ax, (8.0, 3.6))
    silhouette = split_off(elbow, 0.5)
    silhouette.spines[["top", "right"]].set_visible(False)
    silhouette.sharex(elbow)
    elbow.plot(table["within_ss"], "o-", color=BLUE, markersize=4, clip_on=False)
    elbow.set(xlabel="number of clusters, k", ylabel="sum of squares within clusters")
    elbow.set_ylim(bottom=0)
    whole_ticks(elbow.xaxis)
    silhouette.plot(table["silhouette"], "o-", color=GREEN, markersize=4)
    # An axis without 0 would make a peak of any small difference.
    low, high = silhouette.get_ylim()
    silhouette.set_ylim(min(low, 0), max(1.05 * high, 0))
    silhouette.set(xlabel="number of clusters, k", ylabel="mean silhouette width")
    return elbow
