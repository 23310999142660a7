"""`nox` lints, tests, checks the benchmarks and builds the docs. `nox -l` lists the rest."""

import nox

nox.needs_version = ">=2025.2.9"
nox.options.sessions = ["check"]

PROJECT = nox.project.load_toml("pyproject.toml")
EXTRAS = ("anndata", "dask", "fast", "hdf5", "parquet", "plot", "tables", "zarr")


def install(session, *groups):
    """Few of the installed modules are used, so each is compiled when it is first imported."""
    packages = nox.project.dependency_groups(PROJECT, *groups)
    session.install("--no-compile", "-e", f".[{','.join(EXTRAS)}]", *packages)
    session.env["PYTHONDONTWRITEBYTECODE"] = None  # or every process would compile them again


def pytest(session, *arguments, **env):
    """Two processes of one BLAS thread each. Tests of the threads ask for more themselves."""
    session.run("pytest", "-q", "-n", "2", *arguments, env={"OMP_NUM_THREADS": "1"} | env)


def asv(session, *arguments):
    with session.chdir("asv_benchmarks"):
        session.run("asv", *arguments)


@nox.session
def check(session):
    """Everything that CI runs, in one environment."""
    install(session, "lint", "test", "other-libraries", "gpu-emulator", "docs", "benchmarks")
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")
    session.run("mypy")
    asv(session, "check", "--environment", "existing")
    session.run("sphinx-build", "-qW", "docs", "docs/_build")
    pytest(session, *session.posargs)
    # That run emulated an H100. A T4 differs in all that the source asks of a card: it is slow at
    # float64, has no bfloat16 or TF32, and has the least shared memory.
    # These three are long, and the same on any card.
    names = "test_benchmarks", "backend/test_factorisations", "pca/test_leading"
    any_card = [f"--ignore=tests/{name}.py" for name in names]
    any_card += ["-k", "not (any_layout or bound_covers or errors_cover)"]
    pytest(session, "tests", "--backend", "cupy", *any_card, CUPY_ON_CPU_CAPABILITY="75")
    # An RTX 4090 takes the paths of a T4, except where it uses bfloat16 or TF32.
    newer_types = ["-k", "test_gpu_maps or bfloat16 or knows_the_card"]
    pytest(session, "tests", "--backend", "cupy", *newer_types, CUPY_ON_CPU_CAPABILITY="89")


@nox.session
def tests(session):
    """The tests alone, without the large downloads of torch, JAX and CuPy."""
    install(session, "test")
    pytest(session, *session.posargs)


@nox.session
def oldest(session):
    """The tests, with the oldest version of each dependency that pyproject.toml allows."""
    project = PROJECT["project"]
    extras = [project["optional-dependencies"][name] for name in EXTRAS]
    pins = [
        wanted.replace(">=", "==")
        for group in (project["dependencies"], *extras)
        for wanted in group
    ]
    pins.append("polars<2")  # scikit-learn 1.6 cannot read the column names of later ones
    session.install("-e", ".", *pins, *nox.project.dependency_groups(PROJECT, "test"))
    session.env["SCIPY_ARRAY_API"] = "1"  # or scikit-learn 1.6 cannot import its own checks
    pytest(session, "-W", "default::DeprecationWarning", *session.posargs)


@nox.session
def docs(session):
    """Build the manual into docs/_build."""
    install(session, "docs")
    session.run("sphinx-build", "-W", "docs", "docs/_build")


@nox.session
def compare(session):
    """Fail if the second of two commits is slower, larger or less accurate than the first."""
    install(session, "gpu-emulator", "other-libraries")
    session.run("python", "-m", "asv_benchmarks.compare", *session.posargs)


@nox.session
def measure(session):
    """Run the CPU benchmarks beside the peers, into this machine's results file."""
    install(session, "peers", "other-libraries", "gpu-emulator")
    session.run("python", "-m", "asv_benchmarks.measure", *session.posargs)


@nox.session
def figures(session):
    """Redraw the docs' tables and plots from the results files."""
    install(session)
    session.run("python", "-m", "asv_benchmarks.figures")


@nox.session
def history(session):
    """Benchmark a range of commits (by default the last) and build asv's site."""
    session.install(*nox.project.dependency_groups(PROJECT, "benchmarks"))
    asv(session, "machine", "--yes")
    asv(
        session,
        "run",
        "--bench",
        "Regressions",
        "--skip-existing-commits",
        *session.posargs or ["HEAD^!"],
    )
    asv(session, "publish")
