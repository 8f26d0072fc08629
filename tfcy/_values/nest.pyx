# cython: boundscheck=False, wraparound=False
"""Nested fetches: lists, tuples, mappings and attrs classes, with results in the same shape."""

cimport cython

from tfcy._values.fetch cimport to_array

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from tfcy.errors import InvalidArgumentError


cdef enum:
    MAX_DEPTH = 100


cdef enum:
    ARRAY
    NOTHING
    LIST
    DICT


cdef tuple split(item, int depth):
    """Return the keys, or None, and the children of a container. None: `item` is a leaf."""
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(f"the fetches are nested deeper than {<int>MAX_DEPTH}")
    if isinstance(item, (list, tuple)):
        return None, item
    if isinstance(item, str) or type(item) in leaf_types:
        return None
    if isinstance(item, (dict, Mapping)):
        return tuple(item), item.values()
    fields = getattr(type(item), "__attrs_attrs__", None)
    if fields is None:
        return None
    return None, [getattr(item, field.name) for field in fields]


cdef set leaf_types = set()


def register_leaf(cls):
    """Spare instances of `cls` the slow checks for containers."""
    leaf_types.add(cls)


cdef int add_fingerprint(fetches, list tokens, int depth) except -1:
    """Append tokens that are equal only for the same leaves in the same containers."""
    parts = split(fetches, depth)
    if parts is None:
        tokens.append(fetches)
        return 0
    keys, children = parts
    tokens.append(type(fetches))
    tokens.append(len(children) if keys is None else keys)
    for child in children:
        add_fingerprint(child, tokens, depth + 1)
    return 0


def leaves(fetches):
    """List the leaves in the order in which `Nest` visits them."""
    found = []
    Nest(fetches, found.append)
    return found


def from_arguments(cls, children):
    return cls(*children)


cdef object factory_for(container):
    cls = type(container)
    if cls is list or cls is dict:
        return None
    if isinstance(container, defaultdict):
        return partial(cls, container.default_factory)
    if hasattr(cls, "_fields") or hasattr(cls, "__attrs_attrs__"):
        return partial(from_arguments, cls)
    return cls


@cython.final
cdef class Nest:
    """The shape of a result.

    `number(leaf)` gives each leaf's position among a run's results, or None for an op to run.
    """

    def __cinit__(self, fetches, number, int depth=0):
        parts = split(fetches, depth)
        if parts is None:
            index = number(fetches)
            self.kind = NOTHING if index is None else ARRAY
            self.index = index or 0
        else:
            self.keys, children = parts
            self.kind = LIST if self.keys is None else DICT
            self.children = tuple([Nest(child, number, depth + 1) for child in children])
            self.factory = factory_for(fetches)

    cdef object pack(self, Result* results, list arrays):
        """Take over `results`, or, if that is NULL, arrange `arrays`."""
        cdef Py_ssize_t i
        cdef dict mapping
        if self.kind == ARRAY:
            return arrays[self.index] if results == NULL else to_array(&results[self.index])
        if self.kind == NOTHING:
            return None
        if self.kind == LIST:
            packed = [(<Nest>child).pack(results, arrays) for child in self.children]
        else:
            packed = mapping = {}
            for i in range(len(self.keys)):
                mapping[self.keys[i]] = (<Nest>self.children[i]).pack(results, arrays)
        return packed if self.factory is None else self.factory(packed)
