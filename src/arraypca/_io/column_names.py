"""Judge which columns of a table are ids, by their names and their first values."""

import re

import numpy as np

from .._backend.space import HostArray

# Each pattern is matched against the end of a name, so a long name costs no more than a short one.
_NAME_END = 32
_WORD_START = r"(^|[_ ./-])"
# The names of ids, such as id, doc_id, userId, docid and ID_REF.
_ID = re.compile(
    rf"(?i:{_WORD_START}(id|[gu]uid)|^(row|doc|user|item|gene|entrez|p|q)id|^id_ref)$|[a-z](Id|ID)$"
)
# Such a name may belong to an id, or to a measurement such as uv_index.
_POSITION = re.compile(rf"(?i:{_WORD_START}(ids|idx|index)|^(gene|entrez))$|[a-z](Id|ID)s$")
# With nothing before them, these words are unlikely to name a measurement.
_BARE_POSITIONS = ("index", "idx", "ids")
_DIGEST = re.compile(rf"(?i){_WORD_START}(hash|md5|sha\d*|digest|checksum)$")
# What R and pandas call a column of row names. The last alternative is the empty name.
_ROW_NAMES = re.compile(r"(?i)row[._ ]?names|__index_level_\d+__|unnamed: \d+|")
# Under these names, values that count up from 0 or 1 only number the rows.
_ROW_NUMBER = re.compile(r"(?i)#|case|n[or]\.?|number|obs|patient|row|sample|subject")

_PEDIGREE = ["FID", "IID", "PAT", "MAT", "SEX", "PHENOTYPE"]  # PLINK's, before the genotypes
_LOCUS = ["Chr", "Start", "End", "Strand", "Length"]  # featureCounts's, before the counts

FEWEST_TO_TELL = 10
"""With fewer rows than this, values that count up may do so by chance."""


def holds_row_names(name: str) -> bool:
    """Tell whether R or pandas gives this name to the column that names a table's rows.

    Such names are "", "row.names", "Unnamed: 0" and "__index_level_0__".
    """
    return bool(_ROW_NAMES.fullmatch(name))


def annotation(names: list[str]) -> list[str]:
    """Name the columns that describe the rows in a table from PLINK or featureCounts.

    Those programs write such columns, as "SEX" or "Chr", before the data. `names` are those of all
    the table's columns in order, less any that holds the ids. The result is that program's whole
    list, some of which the table may lack, or [] if neither program wrote the table.
    """
    if any(names[start : start + 4] == _PEDIGREE[2:] for start in (1, 2)):
        return _PEDIGREE
    if any(names[start : start + len(_LOCUS)] == _LOCUS for start in (0, 1)):
        return _LOCUS
    return []


def may_be_id(name: str) -> bool:
    """Tell whether a column is named like an id or a position, as `doc_id` and `uv_index` are.

    Only its values can settle whether it is an id.
    """
    return _is_named_id(name) or _ends_with(_POSITION, name)


def lists_ids(name: str) -> bool:
    """Tell whether a matrix of integers with this name holds ids, as `token_ids` does.

    Any name like that of an id or a position counts, unless it ends in "index".
    """
    return may_be_id(name) and not name.lower().endswith("index")


def names_id_or_hash(name: str) -> bool:
    """Tell whether a name such as `doc_id` or `sha256` marks bytes or text as an id or a hash.

    Such a column holds no encoded vectors, whatever its cells look like.
    """
    return may_be_id(name) or _ends_with(_DIGEST, name)


def is_id(name: str, sample: HostArray | None) -> bool | None:
    """Tell whether a numeric column is an id, from its name and its first values, `sample`.

    Return True for an id, False for a measurement, and None if it could be either. Only whole
    numbers can be ids, and a column with no sample is a measurement. Then the name decides what is
    asked:

    Named like `doc_id`, they are ids. Named just `index`, they are ids if distinct, and otherwise
    in doubt. Named like `row_index`, they are ids if they count up by one, measurements if they
    repeat, and otherwise in doubt. Under any other name they are measurements, unless ten or more
    count up from 0 or 1: those are ids if named like `obs` or `row`, and otherwise in doubt.
    """
    if sample is None or has_fractions(sample):
        return False
    if _is_named_id(name):
        return True
    values = np.unique(sample)
    if len(values) < len(sample):  # a measurement such as uv_index repeats its values
        return None if name.lower() in _BARE_POSITIONS else False
    is_consecutive = bool((np.diff(values) == 1).all())
    is_count = is_consecutive and len(values) >= FEWEST_TO_TELL
    if _ends_with(_POSITION, name):
        is_from_zero = bool((sample == np.arange(len(sample))).all())
        return True if is_count or is_from_zero or name.lower() in _BARE_POSITIONS else None
    if is_count and values[0] in (0, 1):
        return True if _ROW_NUMBER.fullmatch(name) else None
    return False


def has_fractions(values: HostArray) -> bool:
    """Tell whether any of an array's values is not a whole number."""
    return values.dtype.kind == "f" and bool((values != np.rint(values)).any())


def _is_named_id(name: str) -> bool:
    """Tell whether a name alone marks a column of whole numbers as an id, as `doc_id` does."""
    return holds_row_names(name) or _ends_with(_ID, name)


def _ends_with(pattern: re.Pattern[str], name: str) -> bool:
    """Tell whether `pattern` is found in the last `_NAME_END` characters of a name."""
    return bool(pattern.search(name[-_NAME_END:]))
