"""Scoring tables and files, behind `Predictor` and `tfcy run`.

Scoring in memory needs only NumPy. `streaming`, with the readers and writers that it uses, needs
the `tables` extra, so it is imported where it is first used.
"""

from importlib.util import find_spec


def require(*packages: str) -> None:
    """Raise an ImportError that says what to install, if one of the packages is missing."""
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ImportError(
            f"this needs {' and '.join(missing)}; install tfcy with its `tables` extra, as in "
            '`pip install ".[tables]"`'
        )
