"""The signals that end a process in silence: `kill`, and a terminal that closes."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_FATAL = [number for number in signal.Signals if number.name in ("SIGHUP", "SIGTERM")]


@contextmanager
def instead_of_dying(handler: Callable[[int, Any], Any]) -> Iterator[None]:
    """Have `handler` take SIGHUP and SIGTERM within a `with` block.

    A signal that the program already handles or ignores, as under nohup, is left alone. Python
    lets only the main thread set a handler, so in any other this does nothing.
    """
    with ExitStack() as stack:
        for number in _FATAL if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) is signal.SIG_DFL:
                stack.callback(signal.signal, number, signal.SIG_DFL)
                signal.signal(number, handler)
        yield
