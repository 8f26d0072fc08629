"""Reads a layer's vocabulary from its arguments or from its asset."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfcy._formats.keras.graph import DType
from tfcy._formats.keras.layer import Layer
from tfcy._formats.keras.layers.feedforward import arguments
from tfcy.errors import DataLossError

Array = np.ndarray[Any, Any]
_MOST_IDF_WEIGHTS = 1 << 26


@dataclass
class Vocabulary:
    """The tokens of a lookup. Ids go to the mask, then to unknown tokens, and then to `tokens`."""

    layer: Layer
    mode: str
    dtype: DType
    mask_token: Any
    oov_token: Any
    oov_count: int

    def __post_init__(self) -> None:
        layer = self.layer
        if str(layer.get("encoding") or "utf-8").lower() not in ("utf-8", "utf8"):
            layer.refuse("its encoding is not UTF-8")
        layer.ignore("has_input_vocabulary", "vocabulary_size", "idf_weights", "max_tokens")
        self.oov_start = int(self.mask_token is not None and self.mode == "int")
        self.start = self.oov_start + self.oov_count
        self._stored = layer.origin.arrays(layer).values()
        self.tokens = np.array([self._as_token(word) for word in self._words()], self.dtype)
        if not len(self.tokens):
            layer.refuse("the file does not hold its vocabulary")
        if len(set(self.tokens.tolist())) < len(self.tokens):
            raise DataLossError(f"{layer} has a token twice in its vocabulary")
        self.size = self.start + len(self.tokens)
        is_padded = layer.get("pad_to_max_tokens") and self.mode != "int"
        self.depth = arguments.size(layer, "max_tokens") if is_padded else self.size

    def idf_weights(self) -> Array:
        for array in self._stored:
            if array.dtype.kind == "f" and array.shape == (self.depth,):
                return array
        given = self.layer["idf_weights"]
        if given is None or self.depth > _MOST_IDF_WEIGHTS:
            self.layer.refuse("the file does not hold its IDF weights")
        weights = np.asarray(given, np.float64)
        if len(weights) == len(self.tokens):
            weights = np.concatenate([np.full(self.start, weights.mean()), weights])
        if len(weights) != self.size:
            raise DataLossError(f"{self.layer} needs an IDF weight for each token")
        return np.pad(weights, (0, self.depth - self.size))

    def _as_token(self, word: Any) -> bytes | int:
        if not self.dtype.hasobject:
            return int(word)
        return word if isinstance(word, bytes) else str.encode(word)

    def _words(self) -> list[Any]:
        given = self.layer.get("vocabulary")
        if isinstance(given, list | np.ndarray):
            words = list(given)
            head = [self._as_token(word) for word in words[: self.start]]
            special = (
                self.oov_token if i >= self.oov_start else self.mask_token for i in range(len(head))
            )
            has_head = head == [word if word is None else self._as_token(word) for word in special]
            return words[self.start :] if has_head and len(head) == self.start else words
        if (text := self.layer.origin.asset(self.layer)) is not None:
            return self._lines(text)
        if given is not None:
            self.layer.refuse("its vocabulary is in another file, which tfcy does not open")
        return []

    def _lines(self, text: bytes) -> list[bytes]:
        """Return the tokens of an asset, which Keras writes as its platform writes text."""
        try:
            text.decode()
        except UnicodeDecodeError:
            self.layer.refuse("its vocabulary is not in UTF-8")
        is_from_windows = text.count(b"\r\n") == text.count(b"\n")
        lines = text.split(b"\r\n" if is_from_windows else b"\n")[self.start :]
        expected = self.layer.get("vocabulary_size")
        # Keras does not escape a token that is a line break, so that leaves two empty lines.
        if expected == self.start + len(lines) - 1 and lines.count(b"") == 2:
            at = lines.index(b"")
            if not lines[at + 1]:
                lines[at : at + 2] = [b"\n"]
        if expected not in (None, self.start + len(lines)):
            self.layer.refuse(f"its vocabulary has {self.start + len(lines)} lines, not {expected}")
        return lines
