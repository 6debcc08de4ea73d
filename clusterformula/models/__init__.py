"""Fitted models: the only code that reads statsmodels' internals.

Each class has a file with its `Model`. Importing it here is what makes the class known.
"""

from clusterformula.models import counts, cox, gee, glm, linear, mixed, outcomes, quantile

__all__ = ["counts", "cox", "gee", "glm", "linear", "mixed", "outcomes", "quantile"]
