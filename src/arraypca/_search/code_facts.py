"""Describe a fitted Compressor for the commands, which reach its private state only from here."""

from dataclasses import dataclass
from typing import Any

from .codes import codec
from .codes.layered import Layered
from .codes.plain import Plain
from .compressor import Compressor
from .search_schema import hash_of


@dataclass(frozen=True)
class CodeFacts:
    """The facts about a fitted Compressor's codes that are not among its public attributes."""

    compressor: Compressor

    @property
    def dtype(self) -> str:
        """The name of the type in which the codes are stored."""
        return self.compressor._fitted.code.dtype

    @property
    def are_plain(self) -> bool:
        """Whether the codes are plain vectors, which other tools can compare, and not packed."""
        return isinstance(self.compressor._fitted.code, Plain)

    @property
    def n_layers(self) -> int:
        """The number of layers in a code, which is 1 unless the code is layered."""
        code = self.compressor._fitted.code
        return len(code.layers) if isinstance(code, Layered) else 1

    @property
    def model_hash(self) -> str:
        """The SHA-256 that identifies the model, and that files of its codes carry."""
        return hash_of(self.compressor._fitted)

    def error_on(self, X: Any, most_rows: int) -> float:
        """Encode and decode a sample of up to `most_rows` rows of `X`, and give their mean error.

        A row's error is its squared distance from its decoded code, over its squared length. So the
        result compares with the Compressor's `reconstruction_error_`.
        """
        rows, _ = codec.sample(self.compressor._rows(X), most_rows)
        return self.compressor._fitted.error_of(rows)
