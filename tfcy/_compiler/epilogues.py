"""`Epilogue`: the elementwise work that a step does on its tiles, as `kernels/tile.h` reads it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from tfcy._compiler.layouts import Layout
from tfcy._cpu.program import ADJUSTMENTS, Kernels

ACTIVATIONS = ("sigmoid", "tanh", "swish", "hard_swish", "gelu", "tanh_gelu")
ADJUSTING = ("add", "subtract", "multiply", "minimum", "relu", *ACTIVATIONS)
"""The operations that may become adjustments."""
_MAX_ADJUSTMENTS = 64  # of one step. Each takes longer to add than the one before.


@dataclass
class Epilogue:
    """Adjustments, which are made in registers, and then the words of a chain."""

    adjustments: list[tuple[str, int]] = field(default_factory=list)
    chain: Sequence[int] = (0,)

    @property
    def is_full(self) -> bool:
        return bool(self.chain[0]) or len(self.adjustments) >= _MAX_ADJUSTMENTS

    def words(self) -> list[int]:
        """Return its words. An adjustment begins a new round if its turn in the last has passed."""
        rounds: list[int] = []
        for name, operand in self.adjustments:
            while ADJUSTMENTS[len(rounds) % len(ADJUSTMENTS)] != name:
                rounds.append(0)
            rounds.append(operand)
        rounds += [0] * (-len(rounds) % len(ADJUSTMENTS))
        return [len(rounds) // len(ADJUSTMENTS), *rounds, *self.chain]

    def apply(self, kernels: Kernels, operation: str) -> bool:
        """Add an adjustment for an operation on the tile alone, if there is one."""
        if operation == "relu":
            self.adjustments.append((operation, 1))
        elif operation in ACTIVATIONS:
            self.adjustments.append(("apply", kernels.operations[f"{operation}_f32"] + 1))
        return operation == "relu" or operation in ACTIVATIONS

    def combine(self, operation: str, other: Layout, position: int) -> bool:
        """Add an adjustment for `tile operation other`, if there is one.

        `other` is the step's operand at `position`. For a minimum it is one number, and not NaN.
        """
        is_row = other.strides[-2] == 0 or other.shape[-2] == 1
        name = operation if is_row else f"{operation}_matrix"
        fits = other.has_dense_rows or (is_row and other.strides[-1] == 0)
        is_possible = fits and name in ADJUSTMENTS.values()
        if is_possible:
            self.adjustments.append((name, position))
        return is_possible
