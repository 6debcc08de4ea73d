"""`save`: writing a fit or a result so that a refusal or a crash loses nothing."""

import copy
import io
import os
import pickle
import shutil
import uuid
import warnings
from pathlib import Path
from typing import Any

import pandas as pd
from statsmodels.base.model import Model, Results
from statsmodels.base.wrapper import ResultsWrapper
from statsmodels.iolib.smpickle import load_pickle
from statsmodels.tools.sm_exceptions import ConvergenceWarning

from clusterformula.clustering.partition import Partition
from clusterformula.errors import ClusterFormulaError
from clusterformula.formula.portable import RemovedRows
from clusterformula.models.base import model_of
from clusterformula.models.pickling import without_rows


def save(thing: Any, path: str | os.PathLike[str], remove_data: bool = False) -> None:
    """Save a fit or any result to a file that ``sm.load`` reads.

    It works on a copy and replaces the file in one step. So a refusal or a crash leaves both the
    fit and any earlier file as they were, which statsmodels' own ``fit.save`` does not.

    Parameters
    ----------
    thing : results, Comparison, Selection, Partition or any other result
        Or a list or dict of them.
    path : str or path
        The file to write.
    remove_data : bool, default False
        Leave the training rows out of every fit in `thing`. Refused where prediction needs them.
    """
    if remove_data:
        finder = _FitFinder()
        finder.dump(thing)
        # deepcopy takes what it finds in its memo for copies that are already made.
        thing = copy.deepcopy(thing, {id(fit): _emptied(fit) for fit in finder.fits})
    target = Path(path).resolve()
    unfinished = target.with_name(f".{uuid.uuid4().hex}.unfinished")
    try:
        with unfinished.open("xb") as file:
            if target.exists():
                shutil.copymode(target, unfinished)
            pickle.dump(thing, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            os.fsync(file.fileno())
        # Some of statsmodels' objects can be written but not read.
        load_pickle(unfinished)
        unfinished.replace(target)
    finally:
        unfinished.unlink(missing_ok=True)


def _emptied(fit: Any) -> Any:
    """Without its rows a fit cannot be checked, so it is now, and remembers a failure."""
    emptied = without_rows(fit)
    if fit.model.exog is not None and model_of(fit).has_stopped_short:
        emptied.model.data.has_stopped_short = True
        warnings.warn(
            "This fit stopped short of its optimum, so its predictions are off, and the saved one "
            "will give no tables. Fit it with more iterations or another method.",
            ConvergenceWarning,
            stacklevel=4,
        )
    return emptied


class _FitFinder(pickle.Pickler):
    """Walks all that a pickle would hold, and refuses rows that lie outside the fits."""

    def __init__(self) -> None:
        super().__init__(io.BytesIO())
        self.fits: list[Any] = []

    def persistent_id(self, part: object) -> int | None:
        if isinstance(part, Model):
            raise ClusterFormulaError(
                "A model that has not been fitted is only its rows. Save the result of .fit()."
            )
        if isinstance(part, Partition):
            RemovedRows(pd.DataFrame(), frozenset(), 0).refuse_in_state(part)
        if not isinstance(part, Results | ResultsWrapper):
            return None
        self.fits.append(part)
        return len(self.fits)
