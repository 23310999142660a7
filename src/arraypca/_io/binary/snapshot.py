"""Notice that the files of a folder have changed, without looking at all of them each time."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

_ABSENT = (0, 0)


class Snapshot:
    """The size and the time of writing of every file in a folder, as they were at first.

    A file's name is its path from the folder, with forward slashes. "." is the folder itself.
    """

    def __init__(self, folder: Path) -> None:
        self._folder = str(folder)
        self._stamps = {name: self._stamp_of(name) for name in self._names()}
        self.change = (0, 0)
        """The change in size and in time of a file that was found to differ, or else zeros."""

    def compare(self, names: Iterable[str]) -> None:
        """Check whether the files at these paths in the folder have changed since the snapshot.

        At the first file that has been written, made or deleted, set `change` to the difference in
        its size and time. If none has, `change` stays as it was.
        """
        for name in names:
            old = self._stamps.get(name, _ABSENT)
            if (new := self._stamp_of(name)) != old:
                self.change = (new[0] - old[0], new[1] - old[1])
                return

    def compare_all(self) -> None:
        """Set `change` if any file at all was written, made or deleted after the snapshot."""
        self.compare({*self._stamps, *self._names()})

    def _names(self) -> Iterator[str]:
        """Yield "." for the folder, and then the path within it of each file that it now holds.

        Subfolders are searched, and links followed. The paths have forward slashes on every system.
        """
        yield "."
        for parent, _, files in os.walk(self._folder, followlinks=True):
            prefix = f"{parent}/"[len(self._folder) + 1 :].replace(os.sep, "/")
            yield from (prefix + file for file in files)

    def _stamp_of(self, name: str) -> tuple[int, int]:
        """Give a file's present size in bytes and time of writing in nanoseconds.

        `name` is its path within the folder. A file that does not exist gives (0, 0).
        """
        try:
            status = os.stat(f"{self._folder}/{name}")  # noqa: PTH116 (a Path costs more than the call)
        except (FileNotFoundError, NotADirectoryError):
            return _ABSENT
        return status.st_size, status.st_mtime_ns
