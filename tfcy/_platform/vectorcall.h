/* The C half of vectorcall.pxd, which says what it is for. */
#pragma once

#include <Python.h>

static inline int tfcy_is_overridden(PyObject *self, PyObject *base) {
    return Py_TYPE(self)->tp_call != ((PyTypeObject *)base)->tp_call;
}
static inline void tfcy_enable_vectorcall(PyObject *self, PyObject *base, void *field) {
    PyTypeObject *type = Py_TYPE(self);
    if (!tfcy_is_overridden(self, base)) {
        type->tp_vectorcall_offset = (char *)field - (char *)self;
        type->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
    }
}
static inline PyObject *tfcy_call_by_tuple(PyObject *self, PyObject *const *args, size_t flags,
                                           PyObject *names) {
    Py_ssize_t i, count = PyVectorcall_NARGS(flags);
    PyObject *result = NULL, *tuple = PyTuple_New(count), *keywords = PyDict_New();
    int failed = tuple == NULL || keywords == NULL;
    for (i = 0; !failed && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(args[i]));
    for (i = 0; !failed && names != NULL && i < PyTuple_GET_SIZE(names); i++)
        failed = PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), args[count + i]);
    if (!failed) result = Py_TYPE(self)->tp_call(self, tuple, keywords);
    Py_XDECREF(tuple);
    Py_XDECREF(keywords);
    return result;
}
