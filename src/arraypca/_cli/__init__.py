"""The command line. Each command's module is imported only to run it, so that help is quick."""

import argparse
import signal
import sys
import warnings
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from .._io.refusal import Refusal, escaped
from .._signals import instead_of_dying
from . import flags

# These options are gathered into one `Source`, which a command gets as its argument `source`.
_OF_THE_SOURCE = "key", "exclude", "header", "id_column", "tags", "transpose"


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command that `argv` names, or by default `sys.argv`, and return its exit status.

    The options are passed by name to `run` in the module `<command>_command`. An expected error
    becomes one line on standard error and the status 1. An interruption gives 130.
    """
    arguments = sys.argv[1:] if argv is None else argv
    options = vars(_parser().parse_args(arguments))
    if options["command"] == "fit":  # Its report quotes the command that made it.
        options["command_line"] = flags.command_line(arguments)
    try:
        # A signal becomes an exception, so that temporary files are removed.
        with instead_of_dying(signal.default_int_handler), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            of_source = {name: options.pop(name) for name in _OF_THE_SOURCE if name in options}
            if of_source:
                options["source"] = import_module(".source", __name__).Source(**of_source)
            import_module(f".{options.pop('command')}_command", __name__).run(**options)
    except (
        ImportError,
        MemoryError,
        OSError,
        RuntimeError,
        TypeError,
        ValueError,
        Warning,
    ) as error:
        message = error.worded(flags.spelt) if isinstance(error, Refusal) else str(error)
        _tell(message or repr(error))
        return 1
    except KeyboardInterrupt:
        _tell("interrupted")
        return 130
    return 0


def _tell(message: str) -> None:
    """Write a message on standard error as one line, with its control characters escaped."""
    print("arraypca:", escaped(" ".join(message.splitlines())), file=sys.stderr)


def _show_warning(message: Warning | str, *_origin: Any, **_destination: Any) -> None:
    """Show a Python warning without its file and its line of code, which mean nothing to a user."""
    _tell(str(message))


class _Parser(argparse.ArgumentParser):
    """An argument parser whose errors point to `--help`, and do not print the whole usage."""

    def error(self, message: str) -> NoReturn:
        """Print the message and a pointer to `--help` on standard error, and exit with status 2."""
        self.exit(2, f"{self.prog}: {escaped(message)}\nSee `{self.prog} --help`.\n")


def _path(text: str) -> Path:
    """Read an argument as a path, with a leading `~` or `~user` replaced by that home folder.

    Raises ArgumentTypeError if the home folder is not known.
    """
    try:
        return Path(text).expanduser()
    except RuntimeError:
        raise argparse.ArgumentTypeError(
            f"{text!r} starts with a home folder that is not known. Give the path in full"
        ) from None


class _Version(argparse.Action):
    """The action of `--version`, which looks the version up only when it is asked for."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any) -> NoReturn:
        print("arraypca", import_module("importlib.metadata").version("arraypca"))
        parser.exit()


def _result_path(text: str) -> Path:
    """Read an argument as the path of an output array or table, with `~` expanded.

    Raises ArgumentTypeError unless it ends in .npy, .parquet, .pq, .csv or .xlsx, in either case,
    or has no suffix. A path with no suffix is written as .npy, under the name that was given.
    """
    if Path(text).suffix.lower() not in (".npy", ".parquet", ".pq", ".csv", ".xlsx", ""):
        raise argparse.ArgumentTypeError(f"{text!r} must end in .npy, .parquet, .csv or .xlsx")
    return _path(text)


def _count_or_share(text: str) -> int | float:
    """Read `--components`: a positive int, or a float between 0 and 1 for a share of the variance.

    Raises ArgumentTypeError for any other text.
    """
    if text.isdecimal() and int(text) > 0:
        return int(text)
    with suppress(ValueError):
        if 0 < float(text) < 1:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} must be a count, or a share such as 0.95")


def _sizes(text: str) -> list[int]:
    """Read sizes in bytes, with commas between them."""
    return [int(part) for part in text.split(",")]


# These options choose which matrix, or which columns, to read from a file.
_CHOOSING = "--key", "--exclude", "--header"
# The arguments that several commands take, each with its keywords for `add_argument`.
_SHARED: dict[str, dict[str, Any]] = {
    "model": {"type": _path, "metavar": "M.safetensors", "help": "a saved model"},
    "inputs": {
        "nargs": "+",
        "metavar": "IN",
        "help": "files, folders or globs of .npy, CSV, Parquet, .h5ad and more",
    },
    "-o --output": {
        "type": _result_path,
        "required": True,
        "metavar": "OUT",
        "help": "the result, as .npy, or as .parquet, .csv or .xlsx with the ids",
    },
    "--id-column": {"metavar": "NAME", "help": "the column or dataset that holds each row's id"},
    "-k": {"type": int, "default": 10, "help": "how many neighbours (default: 10)"},
    "--metric": {
        "choices": ["cosine", "ip", "l2"],
        "default": "cosine",
        "help": "what makes a neighbour (default: cosine)",
    },
    "--dtype": {"choices": ["float32", "float16", "int8"], "help": "the type of plain vectors"},
    "--queries": {"metavar": "FILE", "help": "measure recall with these, not with sampled rows"},
    "--key": {
        "type": flags.names,
        "help": "the tensor, dataset or column, or columns as a,b,first..last",
    },
    "--exclude": {"type": flags.names, "metavar": "A,B", "help": "columns to leave out"},
    "--header": {
        "type": flags.header,
        "default": "auto",
        "metavar": "ROW|none",
        "help": "the row of a table that has its names, from 0",
    },
    "--keep": {
        "type": flags.name_list,
        "action": "extend",
        "default": [],
        "metavar": "A,B",
        "help": "columns to copy to the scores",
    },
    "--outliers": {
        "action": "store_true",
        "help": "add the columns t2, q and outlier, which judge each row by up to five components",
    },
    "--device": {"help": "cuda or cuda:1, to work on that GPU"},
    "--force": {"action": "store_true", "help": "replace outputs that exist"},
    "--json": {"action": "store_true", "help": "print the result as JSON"},
}


def _parser() -> argparse.ArgumentParser:
    """Build the argument parser, with a subparser for each command and all of its options.

    The namespace that it gives has the command's name as `command`.
    """
    parser = _Parser(prog="arraypca", description="Fast PCA that checks its own accuracy.")
    parser.add_argument(
        "--version", action=_Version, nargs=0, default=argparse.SUPPRESS, help="show the version"
    )
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, about: str, *shared: str) -> argparse.ArgumentParser:
        """Add a command with these `shared` arguments, which are keys of `_SHARED`."""
        added = commands.add_parser(name, help=about, description=about)
        for option in shared:
            added.add_argument(*option.split(), **_SHARED[option])
        return added

    demo = command("demo", "Time a fit and measure its error, beside scikit-learn's.", *_CHOOSING)
    demo.add_argument("file", nargs="?", type=_path, metavar="FILE.npy", help="your own matrix")
    demo.add_argument("--components", type=int, metavar="K", help="default: a sixth, up to 256")
    command("info", "Show the libraries, the BLAS and the devices that are found.")
    command("compile", "Compile the loops now, as when an image is built, so that no call waits.")

    file_options = *_CHOOSING, "--device", "--force", "--json"
    add_to_fit = command(
        "fit",
        "Fit a PCA, and write its scores, the model and a report.",
        "inputs",
        "--id-column",
        "--keep",
        "--outliers",
        *file_options,
    ).add_argument
    add_to_fit(
        "--transpose", action="store_true", help="take each column for a sample, as for genes"
    )
    add_to_fit("--log", action="store_true", help="fit log(1 + x), as for counts")
    add_to_fit(
        "--components",
        type=_count_or_share,
        metavar="K",
        help="a count, or a share of the variance such as 0.95 (default: up to 50)",
    )
    add_to_fit("--standardize", action="store_true", help="give every column the same weight")
    add_to_fit("--whiten", action="store_true", help="scale the scores to unit variance")
    add_to_fit(
        "--missing",
        choices=["error", "impute"],
        default="error",
        help="what to do about empty cells (default: error)",
    )
    add_to_fit(
        "-o",
        "--output",
        type=_result_path,
        metavar="SCORES",
        help="as .npy, or as .parquet, .csv or .xlsx with the ids",
    )
    add_to_fit("--model", type=_path, metavar="M.safetensors", help="the model to write")
    add_to_fit("--report", type=_path, metavar="R.html", help="a page of tables and plots to write")
    add_to_fit("--color", metavar="COLUMN", help="colour the report's points by this column")
    add_to_fit(
        "--samples",
        type=_path,
        metavar="SHEET",
        help="a table of ids with the columns for --color and --keep",
    )
    add_to_fit(
        "--loadings",
        type=_result_path,
        metavar="FILE",
        help="each column's weight in each component, as .csv, .xlsx, .parquet or .npy",
    )

    recall_options = "--metric", "--dtype", "--queries", *file_options
    compress = command(
        "compress",
        "Compress rows, and measure the recall.",
        "inputs",
        "-o --output",
        "--id-column",
        *recall_options,
    )
    compress.add_argument(
        "--model", type=_path, required=True, metavar="M.safetensors", help="the model to write"
    )
    add_size = compress.add_mutually_exclusive_group(required=True).add_argument
    add_size("--bytes", type=int, metavar="N", dest="n_bytes", help="packed codes of N bytes a row")
    add_size("--components", type=int, metavar="K", help="plain vectors of K columns")
    add_size("--recall", type=float, metavar="R", help="the smallest codes with a recall@10 of R")

    command(
        "apply",
        "Give more rows their scores or codes, from a saved model.",
        "model",
        "inputs",
        "-o --output",
        "--id-column",
        "--keep",
        "--outliers",
        *file_options,
    )
    add_to_evaluate = command(
        "evaluate", "Tabulate recall against bytes.", "inputs", "--id-column", "-k", *recall_options
    ).add_argument
    add_to_evaluate(
        "--bytes",
        type=_sizes,
        nargs="+",
        action="extend",
        metavar="N",
        dest="sizes",
        help="the sizes to try",
    )
    add_to_evaluate("--plot", type=_path, metavar="FILE.png", help="draw the table too")

    index = command(
        "index",
        "Build an index of rows and their ids.",
        "inputs",
        "--id-column",
        "--metric",
        "--queries",
        *file_options,
    )
    index.add_argument(
        "-o",
        "--output",
        type=_path,
        required=True,
        metavar="INDEX.safetensors",
        help="the index to write",
    )
    index.add_argument(
        "--tags",
        type=flags.name_list,
        action="extend",
        default=[],
        metavar="A,B",
        help="columns to store with the rows, for `search --where`",
    )
    add_size = index.add_mutually_exclusive_group(required=True).add_argument
    add_size("--bytes", type=int, metavar="N", dest="n_bytes", help="codes of N bytes a row")
    add_size("--recall", type=float, metavar="R", help="the smallest codes with a recall@10 of R")

    add_to_search = command(
        "search",
        "Find each query's neighbours in an index.",
        "-k",
        *_CHOOSING,
        "--device",
        "--json",
    ).add_argument
    add_to_search("index", type=_path, metavar="INDEX.safetensors", help="from `arraypca index`")
    add_to_search("queries", metavar="QUERIES", help="a file of rows like those of the index")
    add_to_search("--id-column", metavar="NAME", help="the column that holds each query's own id")
    add_to_search(
        "--probe",
        type=float,
        default=1.0,
        metavar="SHARE",
        help="of the lists to scan (default: 1)",
    )
    add_to_search(
        "--where",
        type=flags.condition,
        action="append",
        default=[],
        metavar="A=VALUE",
        help="only rows whose tag A has this value. Repeat it for other values, or other tags",
    )
    add_to_search("--rerank", nargs="+", metavar="IN", help="the original rows, for exact scores")
    add_to_search(
        "--shortlist",
        type=int,
        metavar="N",
        help="how many rows --rerank scores for each query (default: 20 times k, at least 200)",
    )
    command("inspect", "Describe a saved model or index.", "model", "--json")
    return parser
