"""The top of a hierarchical term's tree."""

from typing import Any

import numpy as np

from clusterformula.arrays import Floats, Ints
from clusterformula.clustering.algorithms.hierarchy import Dendrogram
from clusterformula.clustering.partition import Partition
from clusterformula.columns.names import unquoted
from clusterformula.digits import number
from clusterformula.errors import ClusterFormulaError
from clusterformula.models.terms import TermChoice
from clusterformula.plots.canvas import (
    CLUSTER_COLOURS,
    GREY,
    POINTS_PER_INCH,
    axes,
    cluster_colour,
    cluster_names,
    fit_tick_labels,
    largest_size,
    legend_above,
    legend_text,
    literal,
    plain_numbers,
    room,
    wrapped,
)
from clusterformula.reporting.membership import partition

_TICK_FONT = 7
_MOST_LISTED_CHARACTERS = 110


def plot_dendrogram(fit: Any, ax: Any = None, *, term: TermChoice = None) -> Any:
    """Draw the dendrogram with its cut, each branch in its cluster's colour, and return the Axes.

    Large trees are shown down to 60 branches, each labelled with its number of rows. With more
    than seven clusters, the labels are the clusters' names and sizes instead.

    Parameters
    ----------
    fit : results or Partition
        A model with an `hcluster` term, or the result of `hierarchical`.
    ax : Axes, optional
        Where to draw. By default, a new figure.
    term : int or str, optional
        As in `partition`.
    """
    part = fit if isinstance(fit, Partition) else partition(fit, term=term)
    if part.tree is None or not len(part.tree.dendrogram.linkage):
        raise ClusterFormulaError(
            "There is no tree to draw. It needs an hcluster term on at least two distinct rows."
        )
    dendrogram = part.tree.dendrogram
    # Nodes are numbered as SciPy does: the leaves, then the merges.
    heights = np.concatenate([np.zeros(len(dendrogram.leaf_sizes)), dendrogram.linkage[:, 2]])
    leaves = _leaves_by_node(dendrogram)
    levels = dendrogram.leaf_labels[leaves[-1]]
    # A legend helps only while no colour repeats.
    has_legend = part.k <= len(CLUSTER_COLOURS)
    labels = _cluster_labels(part, has_legend)
    below = 0 if has_legend else largest_size(labels, _TICK_FONT)[0]
    ax = axes(ax, (8.0, 4.4 + below / POINTS_PER_INCH))
    colours = _colours(levels, has_legend)
    _draw_branches(ax, dendrogram, heights, leaves, colours)
    _draw_cut(ax, part, heights)
    if has_legend:
        for level, label in enumerate(labels):
            ax.plot([], [], color=colours[level], label=legend_text(label))
        subject = _label_leaves(ax, dendrogram.leaf_sizes[leaves[-1]])
    else:
        subject = _label_clusters(ax, labels, levels)
    ax.set_xlabel(literal(wrapped(f"{subject}, clustered on {_columns(part)}", 80, lines=3)))
    measure = f"{part.tree.linkage} linkage"
    kinds = part.space.kinds
    if len(kinds) == 1 and kinds[0].distance_unit is not None and not part.space.has_given_scales:
        measure += f", {kinds[0].distance_unit}"
    ax.set_ylabel(f"height ({measure})")
    ax.set_ylim(bottom=0)
    ax.set_xlim(-1, len(levels))
    plain_numbers(ax.yaxis)
    legend_above(ax)
    if len(ax.get_xticks()):
        fit_tick_labels(ax.xaxis, room(ax)[0] / (len(levels) + 1), _TICK_FONT)
    return ax


def _leaves_by_node(dendrogram: Dendrogram) -> list[list[int]]:
    """Each node's leaves from left to right, with lower levels first."""
    leaves = [[leaf] for leaf in range(len(dendrogram.leaf_sizes))]
    for children in dendrogram.linkage[:, :2].astype(int):
        left, right = sorted(children, key=lambda node: dendrogram.leaf_labels[leaves[node]].min())
        leaves.append(leaves[left] + leaves[right])
    return leaves


def _colours(levels: Ints, is_by_level: bool) -> dict[int, str]:
    """Where colours must repeat, they go from left to right, so that neighbours differ."""
    order = list(dict.fromkeys(levels.tolist()))
    if is_by_level:
        order.sort()
    return {level: cluster_colour(position) for position, level in enumerate(order)}


def _draw_branches(
    ax: Any,
    dendrogram: Dendrogram,
    heights: Floats,
    leaves: list[list[int]],
    colours: dict[int, str],
) -> None:
    def colour(node: int) -> str:
        levels = set(dendrogram.leaf_labels[leaves[node]])
        return colours[levels.pop()] if len(levels) == 1 else GREY

    places = list(np.argsort(leaves[-1]).astype(float))
    merges = dendrogram.linkage[:, :2].astype(int)
    for node, children in enumerate(merges, start=len(dendrogram.leaf_sizes)):
        ends = [places[child] for child in children]
        places.append(sum(ends) / 2)
        ax.plot(ends, heights[[node, node]], color=colour(node))
        for child, place in zip(children, ends, strict=True):
            ax.plot([place, place], heights[[child, node]], color=colour(child))


def _draw_cut(ax: Any, part: Partition, heights: Floats) -> None:
    below = heights[-part.k]
    above = heights[-part.k + 1] if part.k > 1 else 1.1 * below
    middle = (below + above) / 2
    ax.axhline(middle, color="black", linestyle="--", linewidth=1, label=f"cut at k={part.k}")


def _cluster_labels(part: Partition, is_for_legend: bool) -> list[str]:
    length = 45
    lines = 1
    if is_for_legend:
        length = 30
        lines = 3
    return [
        f"{wrapped(name, length, lines)} (n={number(size)})"
        for name, size in zip(cluster_names(part), part.extents.sizes, strict=True)
    ]


def _label_leaves(ax: Any, sizes: Floats) -> str:
    """Returns what the labels are."""
    if (sizes == 1).all():
        ax.set_xticks([], [])
        return "rows"
    ax.set_xticks(range(len(sizes)), [number(size) for size in sizes], rotation=90)
    return "rows in each branch"


def _label_clusters(ax: Any, labels: list[str], levels: Ints) -> str:
    """`levels` are those of the leaves, from left to right."""
    middles = np.bincount(levels, np.arange(len(levels))) / np.bincount(levels)
    order = np.argsort(middles)
    ax.set_xticks(middles[order], [literal(labels[level]) for level in order], rotation=90)
    return "rows"


def _columns(part: Partition) -> str:
    listed = unquoted(", ".join(part.columns))
    if len(listed) > _MOST_LISTED_CHARACTERS and len(part.columns) > 2:
        return f"{len(part.columns)} columns"
    return listed
