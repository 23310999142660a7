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
    """Wrap codes in a dataset, and refuse them if their width, type or model is not the codec's."""
    if isinstance(codes, FileMatrix):
        _refuse_other_models(codes, codec)
        rows: Dataset = FileDataset(codes, may_be_codes=True)
    else:
        rows = dataset(codes)
    code = codec.code
    given_type = type_name(rows.X)
    if rows.shape[1] != code.width or (
        given_type != code.dtype and "int8" in given_type + code.dtype
    ):
        raise ValueError(
            f"codes has {rows.shape[1]} columns of {given_type}, but this Compressor's codes have "
            f"{code.width} of {code.dtype}. Pass the result of its encode."
        )
    return rows


def holds_packed_codes(X: Any) -> bool:
    """Tell whether `X` is an `open_matrix` whose files all say that they hold packed codes."""
    return isinstance(X, FileMatrix) and all(shard.holds_packed_codes for shard in X.shards)


def with_their_ids(codes: FileMatrix) -> FileMatrix:
    """Give the files of packed codes with their one other column, if any, as the id column.

    Raise a ValueError if they have other columns, but it is unclear which holds the ids.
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
    """Raise a ValueError if any file records the hash of a model other than this codec."""
    for shard in codes.shards:
        if shard.model_hash and shard.model_hash != hash_of(codec):
            raise ValueError(
                f"{str(shard.path)!r} holds the codes of another model, which would give wrong "
                f"results with this one: its hash starts with {shard.model_hash[:12]!r}, and "
                f"this one's with {hash_of(codec)[:12]!r}. Load the model that encoded them."
            )


@dataclass(frozen=True)
class LooseRows:
    """Presents loose codes to the reranker, as a `reranking.Searched`, which explains the methods.

    The high half of a hit's rank, which is called its serial, is here the row number of its code.
    """

    codes: Dataset

    @property
    def id_type(self) -> str | None:
        if (ids := self.codes.ids) is None:
            return None
        return identifiers.TEXT if ids.dtype == object else ids.dtype.name

    def ids_of(self, ranks: HostArray) -> HostArray:
        return serials_of(ranks) if self.codes.ids is None else self.codes.ids[serials_of(ranks)]

    def codes_of(self, ranks: HostArray) -> HostArray:
        return self.codes.take(serials_of(ranks))

    def positions_of(self, ranks: HostArray, n_originals: int) -> HostArray:
        """Give the row numbers in these ranks, after checking that each code has one original."""
        if n_originals != self.codes.shape[0]:
            raise ValueError(
                f"rerank has {n_originals} rows, but there are {self.codes.shape[0]} codes. Pass "
                "the rows that were encoded, in the same order."
            )
        return serials_of(ranks)

    def likeliest_to_be_misplaced(self, n_originals: int) -> list[int]:
        """List no rows, since loose codes are never replaced and so never change their order."""
        return []
