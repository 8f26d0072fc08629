"""All that concerns tables. Each folder is a layer of its own, and they go up in this order:

| Folder | Holds |
|---|---|
| `columns/` | the columns of Arrow, pandas and Polars in one form, which any call may be given |
| `matching/` | the rule by which columns become a signature's inputs |
| `scoring/`, `formats/` | running a signature on rows; reading and writing files |
| `jobs/` | scoring files, behind `Predictor.score_files` and `tfcy run` |

`formats/` and `jobs/` need the `tables` extra, so they are imported where they are first used.
"""

from importlib.util import find_spec


def require(*packages: str) -> None:
    """Raise an ImportError that says what to install, if one of the packages is missing."""
    if missing := [name for name in packages if find_spec(name) is None]:
        raise ImportError(
            f"this needs {' and '.join(missing)}; install tfcy with its `tables` extra, as in "
            '`pip install ".[tables]"`'
        )
