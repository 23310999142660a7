"""The workers' threads, for the layers that run passes of their own."""

from .._backend.threads import in_parallel, useful_threads

__all__ = ["in_parallel", "useful_threads"]
