"""The PCA estimator."""

from dataclasses import replace
from typing import Any, Literal, Self

from .._backend import jobs
from .._backend.space import Space
from .._model.evidence import most_likely_rank
from .._model.model import Model
from .._promise import DOUBLE, SINGLE, WITHOUT_DOUBLE, Promise
from .._solvers.choice import SOLVERS, solve
from .._solvers.range_finder import range_finder
from .._solvers.spectrum import Request, Spectrum
from .._sources.containers import contain
from .._sources.source import Source
from . import arguments
from .base import BasePCA, fitted_attributes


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
        The solver that gave the answer.
    n_components_ : int
    n_samples_ : int
    n_features_in_ : int
    feature_names_in_ : array of str
        Only after a fit on a table whose columns have names.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from arraypca import PCA
    >>> X = load_digits().data
    >>> pca = PCA(0.95).fit(X)
    >>> pca.transform(X).shape
    (1797, 29)
    """

    n_samples_: int

    def __init__(
        self,
        n_components: int | float | Literal["mle"] | None = None,
        *,
        whiten: bool = False,
        standardize: bool = False,
        center: bool = True,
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
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.random_state = random_state
        self.device = device
        self.copy = copy
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the components of `X`. If that fails, an earlier fit stays as it was.

        Parameters
        ----------
        X : array of shape (n_samples, n_features)
            Real numbers: an array of any array API library, a data frame, nested lists, a sparse
            matrix, a Dask array or the result of `open_matrix`.
        y : ignored

        Returns
        -------
        self
        """
        self._check_arguments()
        rows, names = contain(X, self.device).counted(), arguments.feature_names(X)
        n, p = rows.shape
        arguments.fit_shape(n, p)
        rank = arguments.rank(self.n_components, n, p)
        space = rows.workspace(rows.home, self.device)
        promise, seed = self._promise(space), arguments.seed(self.random_state)
        request = Request(p if rank == "mle" else rank or 1, promise, bool(self.whiten), seed)

        def compute() -> dict[str, Any]:
            source = Source(rows, space, center=self.center, standardize=self.standardize)
            solver, spectrum = self._solve(source, request)
            count = len(spectrum.variances) if rank else 0
            if rank == "mle":
                count = most_likely_rank(spectrum.variances, spectrum.signal(promise), n)
            model = Model.of(spectrum, count, promise)
            attributes = fitted_attributes(model, spectrum.components, rows.home)
            return attributes | {"svd_solver_": solver}

        fitted = jobs.run(compute, space, flops=n * p * min(n, p) * rows.is_local)
        self._replace_fit(fitted | names | {"n_samples_": n})
        return self

    def _solve(self, source: Source, request: Request) -> tuple[str, Spectrum]:
        if self.svd_solver == "randomized" and self.iterated_power != "auto":
            sketch = range_finder(source, request, self.iterated_power, self.n_oversamples)
            return "randomized", sketch
        return solve(source, request, self.svd_solver)

    def _promise(self, space: Space) -> Promise:
        promise = DOUBLE if space.double else SINGLE if space.has_double else WITHOUT_DOUBLE
        return replace(promise, tolerance=float(self.tol) or promise.tolerance)

    def _check_arguments(self) -> None:
        for name in ("whiten", "standardize", "center", "copy"):
            arguments.flag(name, getattr(self, name))
        arguments.choice("svd_solver", self.svd_solver, SOLVERS)
        arguments.tolerance(self.tol)
        if self.iterated_power != "auto":
            arguments.count("iterated_power", self.iterated_power, otherwise=", or 'auto'")
        arguments.count("n_oversamples", self.n_oversamples)
        normalizers = ("auto", "QR", "LU", "none")
        arguments.choice("power_iteration_normalizer", self.power_iteration_normalizer, normalizers)
