"""Clustering as a term in a statsmodels formula: ``ols("y ~ C(kcluster(x1, x2, k=3))", data)``."""

from clusterformula.api import compare, hierarchical, kmeans
from clusterformula.clustering.partition import Partition
from clusterformula.comparison.choosing_k import select_k
from clusterformula.comparison.result import Comparison, Selection
from clusterformula.comparison.scree import Scree, scree
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.transforms import C, as_number, hcluster, kcluster
from clusterformula.models import pickling as _pickling
from clusterformula.models.saving import save
from clusterformula.plots.dendrogram import plot_dendrogram
from clusterformula.plots.fit import plot_fit
from clusterformula.plots.forest import plot_contrasts, plot_effects
from clusterformula.reporting.estimates import cluster_contrasts, cluster_effects, cluster_means
from clusterformula.reporting.membership import assign, partition
from clusterformula.reporting.names import coefficient_names, relabel, summary, table_notes
from clusterformula.reporting.paper import paper_table
from clusterformula.reporting.profile.describing import ClusterProfile, cluster_profile
from clusterformula.reporting.stability import stability
from clusterformula.storage import version1 as _version1

__version__ = "0.2.0"
__all__ = [
    "C",
    "ClusterFormulaError",
    "ClusterProfile",
    "Comparison",
    "Partition",
    "Scree",
    "Selection",
    "as_number",
    "assign",
    "cluster_contrasts",
    "cluster_effects",
    "cluster_means",
    "cluster_profile",
    "coefficient_names",
    "compare",
    "hcluster",
    "hierarchical",
    "kcluster",
    "kmeans",
    "paper_table",
    "partition",
    "plot_contrasts",
    "plot_dendrogram",
    "plot_effects",
    "plot_fit",
    "relabel",
    "save",
    "scree",
    "select_k",
    "stability",
    "summary",
    "table_notes",
]

_pickling.register()
_version1.install()
