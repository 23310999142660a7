"""The `Compressor`: a scikit-learn transformer that fits, makes and searches short codes."""

from copy import deepcopy
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from .._backend.devices import is_out_of_memory
from .._backend.inputs import as_rows, on_host
from .._backend.precision import FLOAT32
from .._backend.space import HOST_SINGLE, Array, HostArray, Memo, Space, to_numpy
from .._engine.datasets import Dataset, dataset
from .._engine.executors.executor import LOCAL
from .._engine.executors.jobs import run_job, workspace
from .._engine.executors.mapping import map_rows
from .._pca import arguments
from .._pca.base import OnDevice
from .codes import codec, packed, plain
from .codes.codec import Codec
from .codes.geometry import METRICS
from .loose import LooseRows, dataset_of_codes
from .reranking import Reranker, originals_from, rows_to_find
from .scan import neighbours
from .scan.found import Found, handle_of
from .scan.scanner import Scanner
from .store.store import MOST_ROWS

# The compiled loops are used for at least this many cells. Loading numba takes as long as the
# portable form does on a few times as many.
_CELLS_WORTH_COMPILING = 2**22
# The largest magnitude in X must lie between these, since codes decode to float32. That holds
# 1.2e-38 to 3.4e38 at full precision. So values 1e-7 of the largest, which is float32's epsilon,
# do not underflow, and a decoded value may be 30 times the sample's largest.
_LEAST_PEAK = 1e-30
_GREATEST_PEAK = 1e37


class Compressor(ClassNamePrefixFeaturesOutMixin, TransformerMixin, OnDevice):
    """Compress embeddings so that a search still finds the same neighbours.

    Parameters
    ----------
    n_components : int, optional
        Make plain vectors of this width, for a vector database. Check that it can search the
        `dtype`: LanceDB cannot search int8.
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
    """A cache of the scanner, which a new fit empties."""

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
        """Learn how to encode rows from a random sample of `X`, and return this Compressor.

        `X` has shape (n_rows, n_features), and is anything that `PCA.fit` takes. `y` is ignored.
        """
        rows = arguments.rows_to_fit(X)
        names = arguments.feature_names(X, rows)
        n, p = rows.shape
        dtype = self._check_arguments(n, p)
        space = workspace(rows, rows.home.precision, self.device)
        fitted = self._fit_on_gpu(rows, dtype, space) or self._fit(rows, dtype, space, space.host)
        self._replace_fit(names | {"_codec": fitted, "n_features_in_": p})
        return self

    @property
    def code_size_(self) -> int:
        """The number of bytes in each row's code."""
        return self._fitted.code.width * np.dtype(self._fitted.code.dtype).itemsize

    @property
    def reconstruction_error_(self) -> float:
        """The mean squared error of a decoded row of the fit, over its squared length."""
        return self._fitted.error

    def encode(self, X: Any, out: Any = None) -> Array:
        """Give a matrix with the code of each row of `X`.

        It is uint8 for packed codes (from `n_bytes`), and of `dtype` for plain vectors (from
        `n_components`). `out` is an array to write the codes to, the path of a .npy file to write,
        or None for a new array.
        """
        rows = self._rows(X)
        encoder = self._fitted.encoder(rows.shape[0] * rows.shape[1] >= _CELLS_WORTH_COMPILING)
        return map_rows(encoder, rows, self.device, out)

    def transform(self, X: Any, out: Any = None) -> Array:
        """Give the code of each row. This is `encode`, under the name that a `Pipeline` calls."""
        return self.encode(X, out)

    def encode_queries(self, Q: Any) -> Array:
        """Turn queries into vectors that a database can compare with `encode`'s plain vectors.

        If the Compressor makes packed codes (from `n_bytes`), give the queries' float32 coordinates
        on the principal components instead.
        """
        return map_rows(self._fitted.query_encoder, self._rows(Q), self.device)

    def decode(self, codes: Any) -> Array:
        """Reconstruct float32 rows from their codes. For cosine, they are the normalised rows."""
        return map_rows(self._fitted.decoder, self._codes(codes), self.device)

    def search(
        self, Q: Any, codes: Any, k: int, *, rerank: Any = None, shortlist: int | None = None
    ) -> tuple[Array, Array]:
        """Find each query's best k rows among the `codes`, best first.

        Parameters
        ----------
        Q : array of shape (n_queries, n_features)
            The queries as they are, not encoded.
        codes : array of shape (n_rows, width)
            From `encode`. A memory map or `open_matrix` is scanned in blocks. Parquet files that
            the commands wrote with another model are refused.
        k : int
            How many rows to find for each query: at most the number of codes.
        rerank : array of shape (n_rows, n_features), or a function, optional
            The original rows, on disk or not. A short list of them is scored exactly. They are
            matched by id if they and the codes both have an `id_column`, and otherwise by order.
            A function is given the codes' ids, or else their row numbers, and returns those rows.
        shortlist : int, optional
            How many rows to rerank for each query. The default is 20 times k, and at least 200.

        Returns
        -------
        scores : float32 array of shape (n_queries, k)
            Cosines, inner products or squared distances.
        indices : integer array of shape (n_queries, k)
            The row numbers of the hits in `codes`.
        """
        query_rows = self._searched_rows(Q)
        stored = self._codes(codes)
        stored = stored if stored.is_local else dataset(on_host(stored.X))
        n = stored.shape[0]
        if arguments.count("k", k, least=1) > n:
            raise ValueError(f"k={k} is more than the {n} rows of codes. Ask for at most {n}.")
        n_to_find = min(rows_to_find(int(k), rerank, shortlist), n)
        reranker = None
        if rerank is not None:
            originals = originals_from(rerank, self._searched_rows)
            reranker = Reranker(self._fitted, LooseRows(stored), originals)
        found = Found.nothing(0, k)
        if query_rows.shape[0]:
            with neighbours.queries_of(query_rows) as queries:
                found = self._scan(queries, stored, n_to_find)
                if reranker is not None:
                    found = reranker.best(found, queries, k)
        scores = neighbours.as_reported(found.scores, self._fitted.geometry.metric)
        home = query_rows.home.device
        return home.from_numpy(scores), home.from_numpy(found.serials)

    def to_linear(self) -> tuple[HostArray, HostArray]:
        """Give the float32 `(weight, bias)` by which queries are encoded: `Q @ weight.T + bias`.

        Only plain vectors (from `n_components`) have such a map, so packed codes raise a
        ValueError. It equals `encode_queries`, apart from rounding and, for cosine or for "ip" with
        int8, a factor for each row. It equals `encode` too, except that for L2 `encode` adds the
        length of what the components left out.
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
        """The number of columns of a code, from which scikit-learn names the output's columns."""
        return self._fitted.code.width

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @classmethod
    def _of(cls, fitted: Codec, device: Any, names: list[str] | None) -> Self:
        """Make a fitted Compressor around `fitted`, an index's codec of packed codes.

        `device` becomes its parameter of that name. `names` are the names of the columns of the
        fit, or None if they had none.
        """
        compressor = cls(n_bytes=fitted.code.width, metric=fitted.geometry.metric, device=device)
        named = {"feature_names_in_": np.array(names, object)} if names else {}
        compressor._replace_fit(
            named | {"_codec": fitted, "n_features_in_": len(fitted.geometry.mean)}
        )
        return compressor

    def _fit_on_gpu(self, rows: Dataset, dtype: str, space: Space) -> Codec | None:
        """Fit a codec to a sample of the `rows`, with that sample held on the GPU of `space`.

        `dtype` names the type of plain vectors, such as "int8". Give None if `space` is not CuPy's,
        or if memory runs out, so that the caller can fit with the sample on the host.
        """
        if not space.has_kernels:
            return None
        try:
            with space.device.active():
                fitted = self._fit(rows, dtype, space, space)
        except Exception as error:
            if isinstance(error, MemoryError) or is_out_of_memory(error):
                return None
            raise
        # A copy leaves behind the tables that the fit put on the GPU.
        return deepcopy(fitted)

    def _fit(self, rows: Dataset, dtype: str, space: Space, sample_space: Space) -> Codec:
        """Draw a sample of the `rows`, and give a codec that is fitted to it.

        The principal components are found in `space`. The sample is held, and all else is fitted,
        in `sample_space`. `dtype` names the type of plain vectors, such as "int8". Raise a
        ValueError if the values are too large or small for float32, or for L2 are integers too
        large to tell apart.
        """
        count = max(codec.sample_size(rows.shape[1]), 2 * (self.n_components or 0))
        sample, _ = codec.sample(rows, count, space=sample_space)

        largest = max(float(sample.max()), -float(sample.min())) or 1
        if not _LEAST_PEAK < largest < _GREATEST_PEAK:
            raise ValueError(
                f"The largest value of X is about {largest:.0e}, but codes decode to float32, so "
                "it must be between 1e-30 and 1e37. Multiply X by a constant."
            )

        # Integers are stored exactly. But floats of about `largest` are up to `largest * eps`
        # apart, so from 2 on they cannot tell neighbouring integers apart.
        are_integers = not rows.stored_eps  # only a float type has an epsilon above 0
        if self.metric == "l2" and are_integers and largest * rows.home.eps >= 2:
            raise ValueError(
                f"X holds integers of about {largest:.0e}, whose differences a code would round "
                "away. Subtract the first row from the rows and from the queries."
            )

        with np.errstate(all="ignore"):
            if self.n_bytes is not None:
                return Codec.fit_packed(sample, self.metric, int(self.n_bytes), space)
            return Codec.fit_plain(sample, self.metric, int(self.n_components or 0), dtype, space)

    def _scan(self, queries: Array, codes: Dataset, k: int) -> Found:
        """Find the best k `codes` for each of the raw `queries`, without reranking.

        The result has a score (higher is better) and a handle for each hit, best first. The serial
        in a handle is the hit's row number in `codes`. More than `MOST_ROWS` codes are a
        ValueError.

        Dense packed codes go to CuPy's kernels, or to the compiled scan if they are many. All other
        codes are scored block by block, in the array API.
        """
        fitted = self._fitted
        space = workspace(codes, FLOAT32, self.device)
        n = codes.shape[0]
        if n > MOST_ROWS:
            raise ValueError(
                f"There are {n:,} codes, but a search takes {MOST_ROWS:,}. Split them."
            )
        are_dense = codes.density is None
        if are_dense and not isinstance(fitted.code, plain.Plain):
            if space.has_kernels:
                return self._scanner.search_codes_on_gpu(queries, codes, k, space)
            cells = n * len(fitted.geometry.components)
            if cells >= _CELLS_WORTH_COMPILING and self._scanner.is_compiled_in(space):
                return self._scanner.search_codes(to_numpy(queries), codes, k)
        search = partial(fitted.search, space=space, queries=queries, k=k)
        scores, rows = run_job(search, LOCAL, codes, space)
        return Found(scores, handle_of(rows, 0))

    @property
    def _fitted(self) -> Codec:
        """The fitted codec. Reading it before `fit` raises scikit-learn's `NotFittedError`."""
        if "_codec" not in vars(self):
            check_is_fitted(self, "_codec")
        return self._codec

    @property
    def _scanner(self) -> Scanner:
        """The scanner of packed codes, which keeps its tables from one search to the next."""
        scanner: Scanner | None = self._memo.get("scanner")
        if scanner is None:  # if two threads get here, both use the one that is stored first
            scanner = self._memo.setdefault("scanner", Scanner(self._fitted))
        return scanner

    def _rows(self, X: Any) -> Dataset:
        """Wrap `X` in a dataset, and check that it has the columns of the fit."""
        return arguments.fitted_rows(self, X, len(self._fitted.geometry.mean))

    def _searched_rows(self, X: Any) -> Dataset:
        """Wrap queries, or uncompressed rows to rerank, in a dataset whose rows are counted.

        It must have the columns of the fit. `X` may be a single 1-D row.
        """
        return self._rows(as_rows(X)).counted()

    def _codes(self, codes: Any) -> Dataset:
        """Wrap codes in a dataset, and refuse them if this model cannot have made them."""
        return dataset_of_codes(codes, self._fitted)

    def _check_arguments(self, n: int, p: int) -> str:
        """Raise a ValueError unless the constructor's parameters suit n rows of p columns.

        Give the name of the `dtype` parameter: "float32", "float16" or "int8".
        """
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
