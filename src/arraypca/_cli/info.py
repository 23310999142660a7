"""`arraypca info`."""

from .._backend.machine import describe


def run() -> None:
    for name, value in describe().items():
        print(f"{name:<22}{value}")
