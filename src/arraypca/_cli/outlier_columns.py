"""How the commands judge outliers, in the report and in the scores alike."""

import copy
import math
from typing import Any, NamedTuple

from .. import report
from .._backend.space import HostArray
from .._io.matrix import FileMatrix
from .._pca.fitted import Fitted
from .._pca.pca import PCA

# The limits for outliers hold while each component has about ten rows. With many components, little
# is left for Q to judge by, and every odd row gets a component of its own.
_MOST_FOR_OUTLIERS = 5
_ROWS_PER_COMPONENT = 10


def model_for_outliers(pca: PCA) -> PCA:
    """Give a copy of a fitted PCA with only the leading components by which outliers are judged.

    Those are at most five, one for every ten rows of the fit, and half the columns, but at least
    one. The copy's `noise_variance_` takes in the variance of those that are dropped. A PCA with no
    more than that many is returned itself.
    """
    # The components are counted here, as a model that was edited or rebuilt may not record them.
    model = Fitted.of(pca).current()
    n_kept, width = model.components.shape
    n_rows = getattr(pca, "n_samples_", math.inf)
    count = max(int(min(_MOST_FOR_OUTLIERS, n_rows / _ROWS_PER_COMPONENT, width / 2)), 1)
    if count >= n_kept:
        return pca
    discarded = model.noise * (width - n_kept) + model.variances[count:].sum()
    if math.isnan(discarded):  # `report.outliers` will name the attribute that is missing
        return pca
    leading = copy.deepcopy(pca)
    leading.n_components_ = count
    leading.components_ = pca.components_[:count]
    leading.explained_variance_ = pca.explained_variance_[:count]
    leading.noise_variance_ = float(model.reported(discarded / (width - count)))
    return leading


class Outliers(NamedTuple):
    """Each row's distances and verdict, with a summary as facts for `--json` and as a line."""

    measures: dict[str, HostArray]
    """The columns t2, q and outlier."""
    facts: dict[str, Any]
    """The numbers of outliers and of components, and the limits, as `--json` prints them."""
    line: str
    """The line to print without `--json`."""


def judge(pca: PCA, rows: FileMatrix) -> Outliers:
    """Find the outliers among `rows`, by up to five leading components of a fitted PCA.

    T² is a row's squared distance along those components in standard deviations, and Q its squared
    distance from them. A row is an outlier if either is above its limit. Returns three things: the
    arrays "t2", "q" and "outlier" by name, with a value for each row; a dict for `--json` with the
    number of outliers, that of components, and the two limits (None if infinite); and a line to
    print.
    """
    leading = model_for_outliers(pca)
    table = report.outliers(leading, rows)
    count = int(table["outlier"].sum())
    n_components = len(leading.components_)
    facts: dict[str, Any] = {"outliers": count, "outlier_components": n_components}
    facts |= {
        name: limit if math.isfinite(limit := float(table.attrs[name])) else None
        for name in ("t2_limit", "q_limit")
    }
    line = f"Outliers   {count:,} row(s), by the first {n_components} component(s)"
    return Outliers({name: table[name].to_numpy() for name in table}, facts, line)
