"""Optional dependencies."""

from importlib import import_module
from typing import Any


def extra(module: str, name: str, purpose: str) -> Any:
    """Import and return an optional `module`, or raise an ImportError that says what to install.

    `name` is the extra of arraypca that provides it, such as "plot". `purpose` says what needs it,
    and starts the message, as in "A plot needs matplotlib".
    """
    try:
        return import_module(module)
    except ImportError as error:
        package = module.partition(".")[0]
        raise ImportError(
            f"{purpose} needs {package}, from arraypca's {name!r} extra. Install it with "
            f"`pip install {package}`."
        ) from error
