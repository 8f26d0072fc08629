# Cython's `__call__` gets its arguments in a new tuple and two new dicts, which is a tenth of a
# short run. The vectorcall protocol (PEP 590) passes them in place.

from cpython.object cimport PyObject


cdef extern from *:
    """
    static inline void tfcy_enable_vectorcall(PyObject *self, PyObject *base, void *field) {
        PyTypeObject *type = Py_TYPE(self);
        if (type->tp_call == ((PyTypeObject *)base)->tp_call) {
            type->tp_vectorcall_offset = (char *)field - (char *)self;
            type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
        }
    }
    static inline PyObject *tfcy_call_by_tuple(
        PyObject *self, PyObject *const *args, size_t flags, PyObject *names
    ) {
        Py_ssize_t i, count = PyVectorcall_NARGS(flags);
        PyObject *result = NULL, *tuple = PyTuple_New(count), *keywords = PyDict_New();
        int failed = tuple == NULL || keywords == NULL;
        for (i = 0; !failed && i < count; i++)
            PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
        for (i = 0; !failed && names != NULL && i < PyTuple_GET_SIZE(names); i++)
            failed = PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), args[count + i]);
        if (!failed)
            result = Py_TYPE(self)->tp_call(self, tuple, keywords);
        Py_XDECREF(tuple);
        Py_XDECREF(keywords);
        return result;
    }
    """
    # Make the type of `self` call the function in `field`, unless it overrides `base.__call__`.
    void enable_vectorcall "tfcy_enable_vectorcall"(object self, object base, void** field)
    # Hand a call that has no fast path to `__call__`.
    object call_by_tuple "tfcy_call_by_tuple"(
        object self, PyObject** args, size_t flags, PyObject* names
    )
    Py_ssize_t PyVectorcall_NARGS(size_t flags)
    object PyObject_Vectorcall(object function, PyObject** args, size_t flags, PyObject* names)
