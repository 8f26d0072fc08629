"""Ops on strings, which TensorFlow holds as bytes. Patterns have RE2's syntax."""

from __future__ import annotations

from collections.abc import Sequence

from tfcy import raw_ops as raw
from tfcy._values.composite import RaggedValue
from tfcy.building.values import Like, Value, convert_to_tensor
from tfcy.errors import InvalidArgumentError
from tfcy.ops import _array, _creation, _shapes, math
from tfcy.ops._makers import unary

__all__ = [
    "as_string",
    "join",
    "length",
    "lower",
    "reduce_join",
    "regex_full_match",
    "regex_replace",
    "split",
    "strip",
    "substr",
    "to_hash_bucket_fast",
    "to_number",
    "upper",
]

strip = unary(
    "strings.strip",
    "StringStrip",
    "Remove white space from both ends.",
    "['  a ', 'b c '] -> [b'a' b'b c']",
    takes="Strings.",
    tf_argument="input",
)


def lower(input: Like, encoding: str = "", name: str | None = None) -> Value:
    """Convert strings to lower case.

    Parameters
    ----------
    input : tensor-like
        Strings.
    encoding : {'', 'utf-8'}, default ''
        By default, only ASCII letters change. With 'utf-8', all letters do.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Strings, in the shape of `input`.

    Examples
    --------
    >>> tfcy.ops.strings.lower("Hello").numpy()
    array(b'hello', dtype=object)
    """
    return raw.StringLower(input, encoding, name)


def upper(input: Like, encoding: str = "", name: str | None = None) -> Value:
    """Convert strings to upper case.

    Parameters
    ----------
    input : tensor-like
        Strings.
    encoding : {'', 'utf-8'}, default ''
        By default, only ASCII letters change. With 'utf-8', all letters do.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Strings, in the shape of `input`.

    Examples
    --------
    >>> tfcy.ops.strings.upper("Hello").numpy()
    array(b'HELLO', dtype=object)
    """
    return raw.StringUpper(input, encoding, name)


def length(input: Like, unit: str = "BYTE", name: str | None = None) -> Value:
    """Return the length of strings.

    Parameters
    ----------
    input : tensor-like
        Strings.
    unit : {'BYTE', 'UTF8_CHAR'}, default 'BYTE'
        Whether to count bytes or characters.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        int32, in the shape of `input`.

    Examples
    --------
    >>> tfcy.ops.strings.length(["tea", "café"], unit="UTF8_CHAR").numpy()
    array([3, 4], dtype=int32)
    """
    return raw.StringLength(input, unit, name)


def substr(input: Like, pos: Like, len: Like, unit: str = "BYTE", name: str | None = None) -> Value:
    """Take a part of each string.

    Parameters
    ----------
    input : tensor-like
        Strings.
    pos : int or tensor-like
        Where the part starts. A negative position counts from the end.
    len : int or tensor-like
        The part's greatest length.
    unit : {'BYTE', 'UTF8_CHAR'}, default 'BYTE'
        Whether to count bytes or characters.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        The parts.

    Raises
    ------
    InvalidArgumentError
        If `pos` is outside a string.

    Examples
    --------
    >>> tfcy.ops.strings.substr("tensor", 1, 3).numpy()
    array(b'ens', dtype=object)
    """
    return raw.Substr(input, pos, len, unit, name)


def join(inputs: Sequence[Like], separator: str = "", name: str | None = None) -> Value:
    """Join the strings at each position of several tensors.

    Parameters
    ----------
    inputs : sequence of tensor-like
        Tensors of strings, which have one shape or are scalars.
    separator : str, default ''
        The text to put between them.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        The joined strings.

    Examples
    --------
    >>> tfcy.ops.strings.join([["a", "b"], "txt"], separator=".").numpy()
    array([b'a.txt', b'b.txt'], dtype=object)
    """
    return raw.StringJoin(inputs, separator, name)


def reduce_join(
    inputs: Like,
    axis: Like = None,
    keepdims: bool = False,
    separator: str = "",
    name: str | None = None,
) -> Value:
    """Join the strings along some dimensions of one tensor.

    Parameters
    ----------
    inputs : tensor-like
        Strings.
    axis : int or sequence of int, optional
        The dimensions to join along. By default, all of them.
    keepdims : bool, default False
        Keep each reduced dimension, with size 1.
    separator : str, default ''
        The text to put between the strings.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        The joined strings.

    Examples
    --------
    >>> tfcy.ops.strings.reduce_join(["a", "b", "c"], separator="-").numpy()
    array(b'a-b-c', dtype=object)
    """
    axis = _creation.range(_shapes.rank(inputs)) if axis is None else axis
    return raw.ReduceJoin(inputs, axis, keepdims, separator, name)


def split(
    input: Like, sep: Like = None, maxsplit: int = -1, name: str | None = None
) -> Value | RaggedValue:
    """Split strings at a separator.

    Parameters
    ----------
    input : tensor-like
        One string, or a vector of them.
    sep : str or tensor-like, optional
        The separator. By default, any run of white space.
    maxsplit : int, default -1
        The most splits to make in each string, or -1 for no limit.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor, Output or RaggedValue
        A vector of parts for one string, or a `RaggedValue` with a row for each string of a vector.

    Raises
    ------
    InvalidArgumentError
        If `input` is neither a scalar nor a vector. TensorFlow takes higher ranks too.

    Examples
    --------
    >>> tfcy.ops.strings.split("a,b,c", ",").numpy()
    array([b'a', b'b', b'c'], dtype=object)
    >>> tfcy.ops.strings.split(["a b", "c"]).row_splits.numpy()
    array([0, 2, 3])
    """
    texts = convert_to_tensor(input)
    if texts.shape is None or len(texts.shape) > 1:
        raise InvalidArgumentError(
            f"strings.split: expected a scalar or a vector, got {texts.shape}"
        )
    indices, values, _ = raw.StringSplitV2(
        _shapes.reshape(texts, [-1]), "" if sep is None else sep, maxsplit, name
    )
    if not texts.shape:
        return values
    rows = indices[:, 0]
    counts = raw.UnsortedSegmentSum(_creation.ones_like(rows), rows, _shapes.size(texts))
    return RaggedValue(values, _array.pad(math.cumsum(counts), [[1, 0]]))


def regex_replace(
    input: Like, pattern: Like, rewrite: Like, replace_global: bool = True, name: str | None = None
) -> Value:
    """Replace the matches of a regular expression.

    Parameters
    ----------
    input : tensor-like
        Strings.
    pattern : str or tensor-like
        The expression, in RE2's syntax.
    rewrite : str or tensor-like
        The replacement. A backslash and a digit insert that group of the match.
    replace_global : bool, default True
        Replace every match. If False, replace only the first.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Strings, in the shape of `input`.

    Raises
    ------
    InvalidArgumentError
        If `pattern` is malformed.

    Examples
    --------
    >>> tfcy.ops.strings.regex_replace("a1b22", "[0-9]+", "#").numpy()
    array(b'a#b#', dtype=object)
    """
    if isinstance(pattern, str | bytes) and isinstance(rewrite, str | bytes):
        return raw.StaticRegexReplace(input, pattern, rewrite, replace_global, name)
    return raw.RegexReplace(input, pattern, rewrite, replace_global, name)


def regex_full_match(input: Like, pattern: Like, name: str | None = None) -> Value:
    """Tell which strings match a regular expression as a whole.

    Parameters
    ----------
    input : tensor-like
        Strings.
    pattern : str or tensor-like
        The expression, in RE2's syntax.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Bools, in the shape of `input`.

    Raises
    ------
    InvalidArgumentError
        If `pattern` is malformed.

    Examples
    --------
    >>> tfcy.ops.strings.regex_full_match(["12", "12a"], "[0-9]+").numpy()
    array([ True, False])
    """
    return raw.RegexFullMatch(input, pattern, name)


def to_number(input: Like, out_type: object = "float32", name: str | None = None) -> Value:
    """Parse strings as numbers.

    Parameters
    ----------
    input : tensor-like
        Strings.
    out_type : dtype-like, default 'float32'
        The result's dtype, such as float64 or int32.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Numbers, in the shape of `input`.

    Raises
    ------
    InvalidArgumentError
        If a string is not a number of that dtype.

    Examples
    --------
    >>> tfcy.ops.strings.to_number(["1.5", "-2"]).numpy()
    array([ 1.5, -2. ], dtype=float32)
    """
    return raw.StringToNumber(input, out_type, name)


def as_string(
    input: Like, precision: int = -1, scientific: bool = False, *, name: str | None = None
) -> Value:
    """Format numbers or bools as strings.

    Parameters
    ----------
    input : tensor-like
        The values.
    precision : int, default -1
        The number of digits after a float's decimal point, or -1 for the default.
    scientific : bool, default False
        Write floats with an exponent.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        Strings, in the shape of `input`.

    Notes
    -----
    TensorFlow's `shortest`, `width` and `fill` are not supported.

    Examples
    --------
    >>> tfcy.ops.strings.as_string([3.14159], precision=2).numpy()
    array([b'3.14'], dtype=object)
    """
    return raw.AsString(input, precision, scientific, name=name)


def to_hash_bucket_fast(input: Like, num_buckets: int, name: str | None = None) -> Value:
    """Hash each string to a bucket, which is the same in every process.

    Parameters
    ----------
    input : tensor-like
        Strings.
    num_buckets : int
        The number of buckets.
    name : str, optional
        The op's name in a graph.

    Returns
    -------
    Tensor or Output
        int64 from 0 to below `num_buckets`, in the shape of `input`.

    Examples
    --------
    >>> tfcy.ops.strings.to_hash_bucket_fast(["cat", "dog", "cat"], 100).numpy()
    array([96, 12, 96])
    """
    return raw.StringToHashBucketFast(input, num_buckets, name)
