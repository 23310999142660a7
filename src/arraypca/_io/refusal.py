"""Errors whose remedy is worded by the caller: as arguments in Python, or as a command's flags."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Option(NamedTuple):
    """An argument of `open_matrix`, with the value that is suggested for it."""

    name: str
    value: Any


class Refusal(ValueError):
    """A ValueError that suggests options. Its arguments are its message: strings and `Option`s."""

    def __str__(self) -> str:
        return self.worded(lambda option: f"{option.name}={option.value!r}")

    def worded(self, spell: Callable[[Option], str]) -> str:
        """Join the error's arguments into its message, with each `Option` written by `spell`.

        A command uses this to show an option as a flag, where Python shows a keyword argument.
        """
        return "".join(spell(part) if isinstance(part, Option) else part for part in self.args)


class MissingCell(ValueError):
    """A ValueError for a NaN or a null. Its one argument is a sentence that says where that is."""

    def __str__(self) -> str:
        imputing = "fill them in, as PCA(missing='impute') does for a dense table in memory"
        return self.worded(imputing)

    def worded(self, imputing: str) -> str:
        """Give the message, with `imputing` as the words that say how to fill missing cells."""
        return f"{self.args[0]} Drop such rows, or {imputing}."


def either(options: list[Option]) -> list[Option | str]:
    """Put " or " between some options, as in [a, " or ", b], to be the arguments of a `Refusal`."""
    pieces = list[Option | str]()
    for option in options:
        pieces += [" or ", option]
    return pieces[1:]


def escaped(text: str) -> str:
    """Spell out each character that a terminal would obey or hide, as Python does in a string."""
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)
