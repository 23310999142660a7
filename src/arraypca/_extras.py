"""Optional dependencies."""

from importlib import import_module
from typing import Any


def extra(module: str, name: str, purpose: str) -> Any:
    """Import an optional module, or raise an ImportError that says how to install it.

    `name` is the extra of arraypca that provides it, and `purpose` says what needs it.
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, from arraypca's {name!r} extra. Install it with "
            f"`pip install {package}`."
        ) from error
