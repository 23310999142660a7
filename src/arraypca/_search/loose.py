"""Check and describe loose codes: codes that are in an array or a file, and not in an index."""

from dataclasses import dataclass
from typing import Any

from .._backend.precision import type_name
from .._backend.space import HostArray
from .._engine.datasets import Dataset, dataset
from .._engine.datasets.file_dataset import FileDataset
from .._io.matrix import FileMatrix
from .._io.readings import listed
from .codes.codec import Codec
from .scan.found import serials_of
from .search_schema import hash_of
from .store import ids as identifiers


def dataset_of_codes(codes: Any, codec: Codec) -> Dataset:
    """Wrap an array or an `open_matrix` of codes in a dataset, if `codec` can have made them.

    Raise a ValueError if their width is not the codec's, if their type is not and either type is
    int8 or uint8, or if a file records the hash of another model.
    """
    if isinstance(codes, FileMatrix):
        _refuse_other_models(codes, codec)
        rows: Dataset = FileDataset(codes, may_be_codes=True)
    else:
        rows = dataset(codes)
    code = codec.code
    given_type = type_name(rows.X)
    # Floats stand for the same vectors in any precision. But int8 holds scaled values and uint8
    # packed bits, so neither can stand for another type, nor another type for them.
    either_is_bytes = "int8" in given_type or "int8" in code.dtype
    if rows.shape[1] != code.width or (either_is_bytes and given_type != code.dtype):
        raise ValueError(
            f"codes has {rows.shape[1]} columns of {given_type}, but this Compressor's codes have "
            f"{code.width} of {code.dtype}. Pass the result of its encode."
        )
    return rows


def holds_packed_codes(X: Any) -> bool:
    """Tell whether `X` is an `open_matrix` whose files all say that they hold packed codes."""
    return isinstance(X, FileMatrix) and all(shard.holds_packed_codes for shard in X.shards)


def with_their_ids(codes: FileMatrix) -> FileMatrix:
    """Give an `open_matrix` of packed codes with the one column beside the codes as its id column.

    It comes back as it is if it already has an id column, or if its files have only codes. Raise a
    ValueError if they have other columns, but it is unclear which holds the ids.
    """
    codes = codes.with_own_ids()
    others = dict.fromkeys(name for shard in codes.shards for name in shard.unused_columns)
    if codes.id_column is None and others:
        raise ValueError(
            f"The files have {listed(list(others))} beside their codes, and not one column of "
            "ids that they share. Open them with an id_column, or pass ids."
        )
    return codes


def _refuse_other_models(codes: FileMatrix, codec: Codec) -> None:
    """Raise a ValueError if a file of codes records a model's hash that is not this codec's.

    A file that records no hash passes.
    """
    for shard in codes.shards:
        if shard.model_hash and shard.model_hash != hash_of(codec):
            raise ValueError(
                f"{str(shard.path)!r} holds the codes of another model, which would give wrong "
                f"results with this one: its hash starts with {shard.model_hash[:12]!r}, and "
                f"this one's with {hash_of(codec)[:12]!r}. Load the model that encoded them."
            )


@dataclass(frozen=True)
class LooseRows:
    """Codes that are in no index, as the reranker sees them: a `reranking.Searched`.

    The high half of a hit's handle, which is called its serial, is here the row number of its code.
    """

    codes: Dataset
    """The codes, one in each row, with ids if they come from a file that has an id column."""

    @property
    def id_type(self) -> str | None:
        """The type of the codes' ids, such as "int64" or "text", or None if they have none."""
        if (ids := self.codes.ids) is None:
            return None
        return identifiers.TEXT if ids.dtype == object else ids.dtype.name

    def ids_of(self, handles: HostArray) -> HostArray:
        """Give the ids of the codes with these handles, or their row numbers if they have none."""
        return (
            serials_of(handles) if self.codes.ids is None else self.codes.ids[serials_of(handles)]
        )

    def codes_of(self, handles: HostArray) -> HostArray:
        """Give the codes with these handles, which must ascend."""
        return self.codes.take(serials_of(handles))

    def positions_of(self, handles: HostArray, n_originals: int) -> HostArray:
        """Give the row numbers of the codes with these handles, which are the handles' high halves.

        Those are also their numbers among the caller's `n_originals` uncompressed rows. Raise a
        ValueError unless there are as many of those as there are codes.
        """
        if n_originals != self.codes.shape[0]:
            raise ValueError(
                f"rerank has {n_originals} rows, but there are {self.codes.shape[0]} codes. Pass "
                "the rows that were encoded, in the same order."
            )
        return serials_of(handles)

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """List no rows, since loose codes are never replaced and so never change their order."""
        return []
