"""The Compressor."""

from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._backend.devices import is_out_of_memory
from .._backend.inputs import as_rows, on_host
from .._backend.precision import FLOAT32, type_name
from .._backend.space import HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from .._codes import codec, neighbours, packed, plain
from .._codes.codec import Codec
from .._codes.geometry import METRICS
from .._codes.originals import rows_of_ids
from .._codes.scanner import Scanner
from .._codes.schema import hash_of
from .._codes.store import MOST_ROWS
from .._data import Dataset, dataset
from .._data.files import FileDataset
from .._execute.executor import LOCAL
from .._execute.jobs import run, workspace
from .._execute.mapping import map_rows
from .._files.matrix import FileMatrix
from . import arguments
from .base import OnDevice

_CELLS_WORTH_COMPILING = 2**22  # loading numba takes as long as the portable form on a few such


class Compressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OnDevice):
    """Compress embeddings so that a search still finds the same neighbours.

    Parameters
    ----------
    n_components : int, optional
        Make plain vectors of this width, for any vector database.
    n_bytes : int, optional
        Make packed codes of at most this many bytes a row, for `search`. They keep far more for
        their size. Give exactly one of the two.
    metric : {"cosine", "ip", "l2"}, default="cosine"
        What makes a neighbour: the angle, the inner product or the Euclidean distance.
    dtype : {"float32", "float16", "int8"}, default="float32"
        The type of plain vectors.
    device : str or None, default=None
        Where to encode, decode and search, as for `PCA`.

    Attributes
    ----------
    code_size_ : int
        Bytes in each row's code.
    reconstruction_error_ : float
        The mean squared error of a decoded row of the fit, over its squared length.
    n_features_in_ : int

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import Compressor
    >>> X = load_digits().data
    >>> compressor = Compressor(n_bytes=16).fit(X)
    >>> codes = compressor.encode(X)
    >>> codes.shape, codes.dtype
    ((1797, 16), dtype('uint8'))
    >>> scores, rows = compressor.search(X[:3], codes, 5, rerank=X)
    >>> rows[:, 0]
    array([0, 1, 2])
    """

    __metadata_request__transform = {"out": UNUSED}  # noqa: RUF012

    n_features_in_: int
    _codec: Codec
    _memo: Memo[str, Any]

    def __init__(
        self,
        n_components: int | None = None,
        *,
        n_bytes: int | None = None,
        metric: str = "cosine",
        dtype: str = "float32",
        device: str | None = None,
    ) -> None:
        self.n_components = n_components
        self.n_bytes = n_bytes
        self.metric = metric
        self.dtype = dtype
        self.device = device

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the code from a random sample of `X`, which is anything that `PCA.fit` takes."""
        names = arguments.feature_names(X, rows := arguments.rows_to_fit(X))
        n, p = rows.shape
        dtype = self._check_arguments(n, p)
        space = workspace(rows, rows.home.precision, self.device)
        fitted = self._fit_on_gpu(rows, dtype, space) or self._fit(rows, dtype, space, space.host)
        self._replace_fit(names | {"_codec": fitted, "n_features_in_": p})
        return self

    @property
    def code_size_(self) -> int:
        return self._fitted.code.width * np.dtype(self._fitted.code.dtype).itemsize

    @property
    def reconstruction_error_(self) -> float:
        return self._fitted.error

    def encode(self, X: Any, out: Any = None) -> Array:
        """The code of each row: uint8 if packed, or else of `dtype`.

        `out` is an array to write them to, or the path of a .npy file, as for `PCA.transform`.
        """
        rows = self._rows(X)
        encoder = self._fitted.encoder(rows.shape[0] * rows.shape[1] >= _CELLS_WORTH_COMPILING)
        return map_rows(encoder, rows, self.device, out)

    def transform(self, X: Any, out: Any = None) -> Array:
        """`encode`, under the name that a `Pipeline` calls."""
        return self.encode(X, out)

    def encode_queries(self, Q: Any) -> Array:
        """Queries to compare with plain vectors. For packed codes, their float32 coordinates."""
        return map_rows(self._fitted.query_encoder, self._rows(Q), self.device)

    def decode(self, codes: Any) -> Array:
        """Float32 rows from their codes. For cosine, they stand for the normalised rows."""
        return map_rows(self._fitted.decoder, self._codes(codes), self.device)

    def search(self, Q: Any, codes: Any, k: int, *, rerank: Any = None) -> tuple[Array, Array]:
        """Each query's best k rows, best first.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features)
            The queries as they are, not encoded.
        codes : array of shape (n_rows, width)
            From `encode`. A memory map or `open_matrix` is scanned in blocks. Parquet files that
            the commands wrote with another model are refused.
        k : int
        rerank : array of shape (n_rows, n_features), optional
            The original rows, on disk or not. A short list of them is scored exactly. They are
            matched by id if they and the codes both have an `id_column`, and otherwise by order.

        Returns
        -------
        scores : float32 array of shape (n_queries, k)
            Cosines, inner products or squared distances.
        indices : integer array of shape (n_queries, k)
        """
        asking, stored = self._rows(as_rows(Q)).counted(), self._codes(codes)
        stored = stored if stored.is_local else dataset(on_host(stored.X))
        n, metric = stored.shape[0], self._fitted.geometry.metric
        if arguments.count("k", k, least=1) > n:
            raise ValueError(f"k={k} is more than the {n} rows of codes. Ask for at most {n}.")
        originals = None if rerank is None else self._rows(rerank).counted()
        by_id = originals is not None and originals.ids is not None and stored.ids is not None
        if originals is not None and originals.shape[0] != n and not by_id:
            raise ValueError(
                f"rerank has {originals.shape[0]} rows, but there are {n} codes. Pass the rows "
                "that were encoded, in the same order."
            )
        listed = int(k) if originals is None else min(neighbours.short_list(int(k)), n)
        scores, rows = np.zeros((0, k)), np.zeros((0, k), np.int64)
        if asking.shape[0]:
            with neighbours.queries_of(asking) as queries:
                scores, rows = self._scan(queries, stored, listed)
                if originals is not None:
                    theirs = rows_of_ids(stored, rows, originals) if by_id else rows
                    scores = neighbours.exact_scores(queries, originals, theirs, metric)
                    scores, rows = neighbours.best_first(scores, rows, k)
        scores = neighbours.as_reported(scores, metric)
        return asking.home.device.from_numpy(scores), asking.home.device.from_numpy(rows)

    def to_linear(self) -> tuple[HostArray, HostArray]:
        """Float32 `(weight, bias)` of plain vectors, such that queries are `Q @ weight.T + bias`.

        That is `encode_queries`, but for rounding and, for cosine, each row's length. It is
        `encode` too, except that for L2 `encode` adds the length of what was left out.
        """
        fitted = self._fitted
        if not isinstance(fitted.code, plain.Plain):
            raise ValueError(
                "Packed codes are not linear. Fit with n_components instead of n_bytes."
            )
        weight, bias = fitted.code.linear(fitted.geometry)
        return np.ascontiguousarray(weight, np.float32), HOST_SINGLE.put(bias)

    @property
    def _n_features_out(self) -> int:
        return self._fitted.code.width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @classmethod
    def _of(cls, fitted: Codec, device: Any, names: list[str] | None) -> Self:
        """The Compressor of an index's model."""
        compressor = cls(n_bytes=fitted.code.width, metric=fitted.geometry.metric, device=device)
        named = {"feature_names_in_": np.array(names, object)} if names else {}
        compressor._replace_fit(
            named | {"_codec": fitted, "n_features_in_": len(fitted.geometry.mean)}
        )
        return compressor

    def _fit_on_gpu(self, rows: Dataset, dtype: str, space: Space) -> Codec | None:
        """Fit with the sample on CuPy's GPU. Give None for another device, or one with no room."""
        if not space.has_kernels:
            return None
        try:
            with space.device.active():
                fitted = self._fit(rows, dtype, space, space)
        except Exception as error:
            if isinstance(error, MemoryError) or is_out_of_memory(error):
                return None
            raise
        return deepcopy(fitted)  # without the tables that the fit put on the GPU

    def _fit(self, rows: Dataset, dtype: str, space: Space, sample_space: Space) -> Codec:
        """Find the components in `space`, and do the rest in `sample_space`."""
        count = max(codec.sample_size(rows.shape[1]), 2 * (self.n_components or 0))
        sample, _ = codec.sample(rows, count, space=sample_space)

        largest = max(float(sample.max()), -float(sample.min())) or 1
        if not 1e-30 < largest < 1e37:
            raise ValueError(
                f"The largest value of X is about {largest:.0e}, but codes decode to float32, so "
                "it must be between 1e-30 and 1e37. Multiply X by a constant."
            )

        if self.metric == "l2" and not rows.stored_eps and largest * rows.home.eps >= 2:
            raise ValueError(
                f"X holds integers of about {largest:.0e}, whose differences a code would round "
                "away. Subtract the first row from the rows and from the queries."
            )

        with np.errstate(all="ignore"):
            if self.n_bytes is not None:
                return Codec.fit_packed(sample, self.metric, int(self.n_bytes), space)
            return Codec.fit_plain(sample, self.metric, int(self.n_components or 0), dtype, space)

    def _scan(self, queries: Array, codes: Dataset, k: int) -> tuple[HostArray, HostArray]:
        fitted, space = self._fitted, workspace(codes, FLOAT32, self.device)
        n, cells = codes.shape[0], codes.shape[0] * len(fitted.geometry.components)
        if not isinstance(fitted.code, plain.Plain) and n <= MOST_ROWS and codes.density is None:
            if space.has_kernels:
                found = self._scanner.search_codes_on_gpu(queries, codes, k, space)
                return found.scores, found.serials
            if cells >= _CELLS_WORTH_COMPILING and self._scanner.is_compiled_in(space):
                found = self._scanner.search_codes(to_numpy(queries), codes, k)
                return found.scores, found.serials
        return run(partial(fitted.search, space=space, queries=queries, k=k), LOCAL, codes, space)

    @property
    def _fitted(self) -> Codec:
        if "_codec" not in vars(self):
            check_is_fitted(self, "_codec")
        return self._codec

    @property
    def _scanner(self) -> Scanner:
        """The scanner of packed codes, which keeps its tables from one search to the next."""
        scanner: Scanner = self._memo.setdefault("scanner", Scanner(self._fitted))
        return scanner

    @property
    def _hash(self) -> str:
        return self._memo.get("hash") or self._memo.setdefault("hash", hash_of(self._fitted))

    def _rows(self, X: Any) -> Dataset:
        return arguments.fitted_rows(self, X, len(self._fitted.geometry.mean))

    def _codes(self, codes: Any) -> Dataset:
        code = self._fitted.code
        is_on_disk = isinstance(codes, FileMatrix)
        rows = FileDataset(codes, may_be_codes=True) if is_on_disk else dataset(codes)
        for shard in codes.shards if is_on_disk else ():
            if shard.model_hash and shard.model_hash != self._hash:
                raise ValueError(
                    f"{str(shard.path)!r} holds the codes of another model, which would give wrong "
                    f"results with this one: its hash starts with {shard.model_hash[:12]!r}, and "
                    f"this one's with {self._hash[:12]!r}. Load the model that encoded them."
                )
        found = type_name(rows.X)
        if rows.shape[1] != code.width or (found != code.dtype and "int8" in found + code.dtype):
            raise ValueError(
                f"codes has {rows.shape[1]} columns of {found}, but this Compressor's codes have "
                f"{code.width} of {code.dtype}. Pass the result of its encode."
            )
        return rows

    def _check_arguments(self, n: int, p: int) -> str:
        """Returns the name of `dtype`."""
        if (self.n_components is None) == (self.n_bytes is None):
            raise ValueError(
                f"n_components={self.n_components!r} and n_bytes={self.n_bytes!r}, but exactly one "
                "is needed: n_components for plain vectors, or n_bytes for packed codes."
            )
        arguments.choice("metric", self.metric, METRICS)
        name = getattr(self.dtype, "__name__", None) or str(self.dtype)
        arguments.choice("dtype", name, plain.DTYPES)
        if self.n_bytes is not None:
            arguments.count("n_bytes", self.n_bytes, packed.fewest_bytes(self.metric))
            arguments.choice("dtype", name, ["float32"], ", the default, when n_bytes is given")
        elif arguments.count("n_components", self.n_components, least=1) > min(n, p):
            raise ValueError(
                f"n_components={self.n_components} is more than X's {n} rows or {p} columns. Ask "
                f"for at most {min(n, p)}."
            )
        return name
