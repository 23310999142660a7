"""The command line. Each command's module is imported only to run it, so that help is quick."""

import argparse
import sys
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path


def main(argv: Sequence[str] | None = None) -> int:
    options = vars(_parser().parse_args(argv))
    try:
        import_module(f".{options.pop('command')}", __name__).run(**options)
    except (ImportError, MemoryError, OSError, RuntimeError, TypeError, ValueError) as error:
        print(f"arraypca: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="arraypca", description="Fast PCA that checks its own accuracy."
    )
    commands = parser.add_subparsers(dest="command", required=True)

    about = "Time a fit and measure its error, beside scikit-learn's."
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "file", nargs="?", type=Path, metavar="FILE.npy", help="your own matrix, a sample a row"
    )
    demo.add_argument(
        "--components", type=int, metavar="K", help="how many to keep (default: a sixth)"
    )

    about = "Show the libraries, the BLAS and the devices that are found."
    commands.add_parser("info", help=about, description=about)
    return parser
