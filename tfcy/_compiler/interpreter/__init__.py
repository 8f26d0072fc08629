"""Evaluates primitives with NumPy, for the calls that the kernels do not take.

`plans` chooses how a call is answered, `evaluation` runs a decomposed graph, and `stepper` runs one
op at a time.
"""

from tfcy._compiler.interpreter.plans import Interpreter

__all__ = ["Interpreter"]
