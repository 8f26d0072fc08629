# Cython's `__call__` gets its arguments in a new tuple and two new dicts, which is a tenth of a
# short run. The vectorcall protocol (PEP 590) passes them in place.

from cpython.object cimport PyObject


cdef extern from "tfcy/_platform/vectorcall.h":
    # Make the type of `self` call the function in `field`, unless it overrides `base.__call__`.
    void enable_vectorcall "tfcy_enable_vectorcall"(object self, object base, void** field)
    # Before Python 3.12, that stays so when `__call__` is patched later, so each call must ask.
    bint is_overridden "tfcy_is_overridden"(object self, object base) noexcept
    # Hand a call that has no fast path to `__call__`.
    object call_by_tuple "tfcy_call_by_tuple"(
        object self, PyObject** args, size_t flags, PyObject* names
    )
    Py_ssize_t PyVectorcall_NARGS(size_t flags)
    object PyObject_Vectorcall(object function, PyObject** args, size_t flags, PyObject* names)
