"""The PCA estimator."""

from dataclasses import replace
from typing import Any, Literal, Self

from .._backend import memory
from .._backend.space import Space
from .._engine.datasets import Dataset
from .._engine.datasets.completion import check_completable, completed
from .._engine.datasets.logged_dataset import LoggedDataset, logged
from .._engine.executors.cluster import executor_for
from .._engine.executors.executor import Executor
from .._engine.executors.jobs import run_job, workspace
from .._engine.executors.mapping import map_rows
from .._io.matrix import FileMatrix
from .._promise import DOUBLE, SINGLE, WITHOUT_DOUBLE, Promise
from . import arguments, table_labels
from .base import BasePCA
from .imputation import has_holes, imputed, without_empty_rows
from .model.attributes import to_attributes
from .model.evidence import most_likely_rank
from .model.filling import Filler
from .model.model import Model
from .solvers.centred import CentredMatrix
from .solvers.choice import SOLVERS, solve
from .solvers.range_finder import range_finder
from .solvers.spectrum import Request, Spectrum, most_components

# Weights can allow more components than rows. Those are made by orthonormalizing random rows, for
# which six float64 arrays of the components' shape are allowed.
_BYTES_PER_LOADING = 6 * 8


class PCA(BasePCA):
    """Principal component analysis that picks the fastest solver and checks its answer.

    Each kept variance is within 1e-4 (relative) of the exact one for float32 and 16-bit data, and
    within 1e-8 for float64 and integers, whatever the offsets and units of the columns.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep: a number, the fewest that explain more than this fraction of
        the variance, Minka's estimate, or all min(n_samples, n_features).
    whiten : bool, default=False
        Scale the scores to unit variance. A component that holds only rounding gives zeros.
    standardize : bool, default=False
        Divide each column by its standard deviation (ddof 0). A constant column has scale 1.
    center : bool, default=True
        Subtract the mean. If False, variances and scales are taken about zero.
    missing : {"error", "impute"}, default="error"
        What a NaN in X is. "impute" fits a dense table in memory by EM, on the host, and lets
        every method take rows with missing cells. Rows with no cell take no part in the fit. If
        another lacks any, `svd_solver` and `tol` have no effect, and the variances are estimates.
    svd_solver : str, default="auto"
        "auto", "full", "covariance_eigh", "gram_eigh" or "randomized". A named solver is the one
        that runs, and gives an `AccuracyWarning` if it falls short. "arpack" runs "randomized" to
        working precision.
    tol : float, default=0.0
        If positive, the relative error allowed in each variance, in place of the promise.
    iterated_power : int or "auto", default="auto"
        With "randomized", an integer runs the classical range finder with that many power
        iterations, which has no promise. "auto" iterates until it has converged.
    n_oversamples : int, default=10
        The extra columns of the classical range finder.
    random_state : int, NumPy generator or None, default=None
        Seeds "randomized". None is a fixed seed.
    device : str or None, default=None
        None computes where X lives. "cuda" or "cuda:1" streams host data through that GPU with
        CuPy, and "cpu" streams any data through NumPy. Results are always where X lives.
    copy, power_iteration_normalizer
        Accepted as scikit-learn's are, and without effect: X is never written to.

    Attributes
    ----------
    components_ : array of shape (n_components, n_features)
        Orthonormal rows, each with its largest loading positive.
    explained_variance_ : array of shape (n_components,)
        In standardized units if `standardize`, as the singular values are.
    explained_variance_ratio_ : array of shape (n_components,)
    singular_values_ : array of shape (n_components,)
    mean_ : array of shape (n_features,)
        Zeros if not `center`.
    scale_ : array of shape (n_features,)
        Ones if not `standardize`.
    noise_variance_ : float
        The discarded variance, spread over the n_features - n_components other directions.
    svd_solver_ : str
        The solver that gave the answer, or "impute".
    n_components_ : int
    n_samples_ : int or float
        The number of rows, or the sum of their weights.
    n_features_in_ : int
    feature_names_in_ : array of str
        Only after a fit on a table whose columns have names.
    log_ : bool
        Only in a model that `arraypca fit --log` saved, where it is True. Its methods take raw rows
        and `inverse_transform` gives them, but the attributes describe log(1 + X), as likelihoods,
        covariances and errors do. A new `fit` forgets it.

    Notes
    -----
    The attributes are the model. An edit to one, by assignment or in place, takes effect in every
    method and is saved. Setting `components_` and `mean_` on a new PCA is enough to transform.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import PCA
    >>> X = load_digits().data
    >>> pca = PCA(0.95).fit(X)
    >>> pca.transform(X).shape
    (1797, 29)
    """

    n_samples_: float

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
        missing: Literal["error", "impute"] = "error",
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | Literal["auto"] = "auto",
        n_oversamples: int = 10,
        random_state: Any = None,
        device: str | None = None,
        copy: bool = True,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.standardize = standardize
        self.center = center
        self.missing = missing
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.device = device
        self.copy = copy
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Find the components of `X`. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Real numbers: an array of any array API library, a data frame, nested lists, a sparse
            matrix, a Dask array or the result of `open_matrix`.
        y : ignored
        sample_weight : array of shape (n_samples,), optional
            Counts or shares. Integers give the fit of the repeated rows. The degrees of freedom
            are `sum(w) - min(1, sum(w**2) / sum(w))`, so the scale of shares does not matter.

        Returns
        -------
        self
        """
        return self._fit(X, sample_weight, log=False)

    def impute(self, X: Any) -> Any:
        """Give a copy of `X` with its holes filled, and its known cells untouched.

        A hole gets its mean under the model, given the rest of its row, which is the guess that
        `transform` makes. A row with no cell gets `mean_`. The model may have been fitted on
        complete rows, with any `missing`, and `whiten` has no effect.

        Parameters
        ----------
        X : array or table of shape (n_samples, n_features)
            A dense array of any library, a table of pandas, polars or Arrow, or the result of
            `open_matrix`. A NaN, a null, None and a masked cell are holes. An infinity is an error.

        Returns
        -------
        array or table of shape (n_samples, n_features)
            Of the kind of `X`, with its labels and on its device. Floats keep their type, as does
            whatever has no hole, and the rest becomes float64. Lists give a NumPy array. So do rows
            on disk, unless `set_output` names a kind of table.

        Examples
        --------
        >>> import pandas as pd
        >>> from arraypca import PCA
        >>> sizes = {"size": [40, 60, None, 100, 120], "rooms": [1, 2, 3, 4, 5]}
        >>> flats = pd.DataFrame(sizes, index=list("abcde"))
        >>> PCA(1, missing="impute").fit(flats).impute(flats).round()
            size  rooms
        a   40.0      1
        b   60.0      2
        c   80.0      3
        d  100.0      4
        e  120.0      5
        """
        projection = self._projection()
        raw = arguments.fitted_rows(self, X, projection.components.shape[1], may_have_holes=True)
        check_completable(X, raw)
        kernel = Filler(projection).guesses(are_logs=self._is_logged)
        # Holes are filled on the host, so the option `device` would only send rows back and forth.
        guesses = map_rows(kernel, logged(raw) if self._is_logged else raw)
        result = completed(X, raw, guesses)
        return table_labels.of_features(self, result, X) if isinstance(X, FileMatrix) else result

    def _fit(self, X: Any, sample_weight: Any, log: bool) -> Self:
        """Fit `X` with its weights, replace the fitted attributes, and return this estimator.

        With `log`, the fit is of log(1 + X). It then sets `log_`, so that later calls take the
        logarithms of their rows too.
        """
        self._check_arguments()
        imputes = self.missing == "impute"
        data = arguments.rows_to_fit(arguments.table_to_impute(X) if imputes else X, sample_weight)
        if imputes:
            arguments.check_imputable(data)
            data = without_empty_rows(LoggedDataset(data).copied() if log else data)
        elif log:
            data = logged(data)
        n, p = data.shape
        home = data.home
        names = arguments.feature_names(X, data)
        most = most_components(data.n_rows, data.total_weight, p)
        rank = arguments.rank(self.n_components, most, p)
        if isinstance(rank, int) and rank > n:
            needed = _BYTES_PER_LOADING * rank * p
            if not memory.fits(needed):
                raise MemoryError(
                    f"The weights add up to {data.total_weight:,.0f}, and {rank:,} components need "
                    f"about {needed / 1e9:,.1f} GB, which is not free. Ask for at most {n:,}."
                )
        space = workspace(data, home.precision, self.device)
        promise = self._promise(space)
        seed = arguments.seed(self.random_state)
        # Minka's estimate needs all the variances, and a model of no components needs the first.
        wanted = p if rank == "mle" else rank or 1
        # Heavy weights allow more components than rows, but those have no variance to solve for.
        rank_to_solve = min(n, wanted)  # a fraction of the variance is below 1, and so stays
        request = Request(rank_to_solve, promise, bool(self.whiten), seed)

        def compute(executor: Executor, data: Dataset) -> dict[str, Any]:
            solver, spectrum = self._solve(executor, data, space, request)
            n_kept = rank if isinstance(rank, int) else len(spectrum.variances)
            if rank == "mle":
                n_kept = most_likely_rank(
                    spectrum.variances, spectrum.signal(promise), spectrum.columns.effective_rows
                )
            model = Model.of(spectrum, n_kept, promise, home)
            return to_attributes(model, home) | {"svd_solver_": solver, "_model": model}

        attributes = run_job(compute, executor_for(data, self.device), data, space, rereads=True)
        if log:
            attributes["log_"] = True
        self._replace_fit(attributes | names | {"n_samples_": data.total_weight})
        if home.is_gpu:
            self._cache_projection(attributes["_model"])
        return self

    def _solve(
        self, executor: Executor, data: Dataset, space: Space, request: Request
    ) -> tuple[str, Spectrum]:
        """Find the variances and components of `data`, computing in `space` on `executor`.

        With `missing="impute"`, data that has holes is fitted by EM. Otherwise `svd_solver` chooses
        the solver. Return the name for `svd_solver_`, and the spectrum that was found.
        """
        if self.missing == "impute" and has_holes(executor, data, space):
            return "impute", imputed(data, request, self.center, self.standardize)
        Z = CentredMatrix(executor, data.for_many_passes(), space, self.center, self.standardize)
        if self.svd_solver == "randomized" and self.iterated_power != "auto":
            return "randomized", range_finder(Z, request, self.iterated_power, self.n_oversamples)
        return solve(Z, request, self.svd_solver)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = self.missing == "impute"
        tags.input_tags.sparse = self.missing != "impute"
        return tags

    def _promise(self, space: Space) -> Promise:
        """Give the accuracy that a fit in `space` must show, with `tol` as its tolerance if set.

        The usual relative tolerance is 1e-8 for float64, and 1e-4 for float32. On a device that has
        no float64, fewer of the smallest variances are covered.
        """
        if space.double:
            promise = DOUBLE
        elif space.has_double:
            promise = SINGLE
        else:
            promise = WITHOUT_DOUBLE
        return replace(promise, tolerance=float(self.tol)) if self.tol else promise

    def _check_arguments(self) -> None:
        """Raise ValueError if a parameter of the constructor is invalid.

        `n_components`, `random_state` and `device` are left to be checked later in the fit.
        """
        for name in ("whiten", "standardize", "center", "copy"):
            arguments.flag(name, getattr(self, name))
        arguments.choice("missing", self.missing, ("error", "impute"))
        arguments.choice("svd_solver", self.svd_solver, SOLVERS)
        arguments.tolerance(self.tol)
        if self.iterated_power != "auto":
            arguments.count("iterated_power", self.iterated_power, otherwise=", or 'auto'")
        arguments.count("n_oversamples", self.n_oversamples)
        normalizers = ("auto", "QR", "LU", "none")
        arguments.choice("power_iteration_normalizer", self.power_iteration_normalizer, normalizers)


def fit_logged(pca: PCA, X: Any) -> PCA:
    """Fit `pca` in place on log(1 + X), as `arraypca fit --log` does, and return it.

    The PCA then has `log_`, and takes the logarithms of all the rows that it is given.
    """
    return pca._fit(X, sample_weight=None, log=True)
