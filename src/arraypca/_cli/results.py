"""Check and write the commands' results, in the format that the output's suffix names."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._backend.space import HostArray
from .._extras import extra
from .._io.arrow.parquet import PACKED_CODES
from .._io.binary.raw import Npy
from .._io.matrix import FileMatrix
from .._io.side_columns import SideColumn
from .._io.writing import spreadsheet, tables
from .._io.writing.drafts import refuse_unless_npy, scratch_beside
from .._io.writing.tables import Table
from .._pca.pca import PCA
from .._pca.table_labels import feature_names, numbered
from .._search.code_facts import CodeFacts
from .._search.compressor import Compressor
from .common import warn


def is_table(path: Path) -> bool:
    """Tell whether an output of this name is Parquet, CSV or Excel. Any other is in .npy format."""
    return path.suffix.lower() in tables.FORMATS


def check_result(path: Path, rows: FileMatrix, needs_ids: bool) -> None:
    """Raise an error unless `path` can take an output that has a row for each of `rows`.

    This is called before any long work, and writes nothing. `needs_ids` says that the user asked
    for the rows' ids, so a .npy output, which cannot hold them, is refused. For a table, all the
    ids are read, so that a missing one is found now.
    """
    if needs_ids and not is_table(path):
        raise ValueError(
            f"A .npy file cannot hold the ids in {rows.id_column!r}. End the output in .parquet, "
            "or leave out --id-column."
        )
    check_format(path, len(rows))
    if is_table(path):
        for _ in rows.id_pieces():  # so that a missing id is found now
            pass


def check_format(path: Path, n_rows: int) -> None:
    """Raise an error unless `n_rows` rows can be written to `path`, in the format of its suffix.

    Parquet, CSV and Excel need pyarrow, and Excel has a limit on its rows. Any other suffix means
    .npy. An existing file of another format is refused, as when `path` is a link to one. Nothing is
    written.
    """
    if not is_table(path):
        # The path may have no suffix, or be a link, and is written as .npy all the same.
        if path.resolve().suffix.lower() != ".npy":
            refuse_unless_npy(path)
        return
    extra("pyarrow", "parquet", "Writing a table")
    if path.exists() and _format_of(path.resolve()) != _format_of(path):
        raise ValueError(f"The output {str(path)!r} is a link to another kind of file.")
    if _format_of(path) == "Excel":
        spreadsheet.refuse_too_large(n_rows, 1)


def check_columns_to_add(path: Path | None, keep: Sequence[str], outliers: bool) -> None:
    """Raise ValueError if `--keep` or `--outliers` is given, but the scores go to no table.

    `path` is the scores' output, or None if there is none. `keep` names the input's columns to copy
    to it, and `outliers` asks for the columns t2, q and outlier. Those also need pandas, whose
    absence is an ImportError.
    """
    if (keep or outliers) and (path is None or not is_table(path)):
        raise ValueError(
            f"{'--keep' if keep else '--outliers'} adds columns to the scores. Pass -o with a name "
            "that ends in .csv, .xlsx or .parquet."
        )
    if outliers:
        extra("pandas", "plot", "--outliers")


def refuse_csv_or_excel(path: Path) -> None:
    """Raise ValueError if `path`, the output for a compressor's codes, is a CSV or Excel file."""
    if (name := _format_of(path)) in ("CSV", "Excel"):
        raise ValueError(f"{name} is for a PCA's scores. End the output in .npy or .parquet.")


@contextmanager
def result_file(
    path: Path,
    draft: Path,
    rows: FileMatrix,
    model: Any,
    labels: Sequence[SideColumn] = (),
    measures: Mapping[str, HostArray] | None = None,
) -> Iterator[Path]:
    """Give a path at which the caller is to write `model`'s scores or codes for `rows`, as .npy.

    `draft` is the temporary file that the caller will later rename to the output `path`. If `path`
    is not Parquet, CSV or Excel, `draft` itself is given. Otherwise a scratch file is given, and
    when the context ends its array is written to `draft` as such a table.

    The table's columns are the ids of `rows`, then the `labels` (the columns of `--keep`), then the
    array, and for a PCA then the `measures` (those of `--outliers`, by name).
    """
    if not is_table(path):
        yield draft
        return
    with scratch_beside(draft) as npy_path:
        yield npy_path
        values = FileMatrix([Npy(npy_path, None)])
        if isinstance(model, Compressor):
            codes = CodeFacts(model)
            name = "vector" if codes.are_plain else PACKED_CODES
            tables.write_parquet(draft, Table(values, name, rows, labels), codes.model_hash)
        else:
            names = numbered(values.shape[1])
            _write_table(path, draft, Table(values, names, rows, labels, measures or {}))


def write_loadings(path: Path, draft: Path, pca: PCA) -> None:
    """Write `pca.components_.T` to `draft`, the temporary file that will become the output `path`.

    The suffix of `path` chooses the format. There is a row for each feature and a column for each
    component. A table, unlike .npy, also has a first column of the features' names.
    """
    loadings = pca.components_.T
    if not is_table(path):
        with draft.open("wb") as file:
            np.save(file, np.ascontiguousarray(loadings))
        return
    names = np.array([str(name) for name in feature_names(pca, len(loadings))], object)
    features = SideColumn("feature", names, np.zeros(len(names), bool))
    _write_table(path, draft, Table(loadings, numbered(loadings.shape[1]), labels=[features]))


def _write_table(path: Path, draft: Path, table: Table) -> None:
    """Write a table to `draft`, the temporary file that will become the output `path`.

    The suffix of `path` chooses Parquet, Excel or CSV. In CSV, a cell that a spreadsheet would run
    as a formula gets an apostrophe before it, and a warning is printed.
    """
    if _format_of(path) == "Parquet":
        tables.write_parquet(draft, table)
    elif _format_of(path) == "Excel":
        tables.write_excel(draft, table)
    elif n_escaped := tables.write_csv(draft, table):
        texts = "ids or labels" if table.labels else "ids"
        warn(
            f"a spreadsheet would run {n_escaped:,} of the {texts} as formulas, so each is "
            "written after an apostrophe. A .xlsx or .parquet output keeps every one as it is."
        )


def _format_of(path: Path) -> str | None:
    """Give "Parquet", "CSV" or "Excel" for a table's suffix, and None for any other."""
    return tables.FORMATS.get(path.suffix.lower())
