"""The registries of ops, kernels and devices, and the libraries that add to them."""

from cpython.bytes cimport PyBytes_FromStringAndSize
from posix.dlfcn cimport RTLD_LAZY, dlclose, dlopen, dlsym

from tfcy cimport _capi as c
from tfcy cimport _capi_experimental as experimental
from tfcy cimport _capi_ops as ops_h
from tfcy._tensorflow.runtime cimport require
from tfcy._tensorflow.status cimport Status, c_string

import os


cdef extern from "tfcy/_tensorflow/registry.h":
    const char* opened_as "tfcy_opened_as"(void* library)
    enum:
        RTLD_NOLOAD


cdef bytes read_and_delete(c.TF_Buffer* buffer):
    try:
        return PyBytes_FromStringAndSize(<const char*>buffer.data, buffer.length)
    finally:
        c.TF_DeleteBuffer(buffer)


def kernels(op_type):
    """Return the serialized KernelList of an op type."""
    require("TF_GetRegisteredKernelsForOp")
    cdef Status status = Status()
    cdef bytes encoded = c_string(op_type, "the op type")
    cdef c.TF_Buffer* buffer = c.TF_GetRegisteredKernelsForOp(encoded, status.ptr)
    status.check()
    return read_and_delete(buffer)


def all_ops():
    """Return the serialized OpList of every registered op."""
    require("TF_GetAllOpList")
    return read_and_delete(c.TF_GetAllOpList())


def register_op(name, inputs, outputs, attrs, bint is_stateful):
    """Register an op whose outputs have unknown shapes. TensorFlow aborts if it is malformed."""
    require("TF_RegisterOpDefinition")
    cdef list c_inputs = [c_string(spec, "an input") for spec in inputs]
    cdef list c_outputs = [c_string(spec, "an output") for spec in outputs]
    cdef list c_attrs = [c_string(spec, "an attribute") for spec in attrs]
    cdef Status status = Status()
    cdef ops_h.TF_OpDefinitionBuilder* builder = ops_h.TF_NewOpDefinitionBuilder(
        c_string(name, "the name")
    )
    for spec in c_inputs:
        ops_h.TF_OpDefinitionBuilderAddInput(builder, spec)
    for spec in c_outputs:
        ops_h.TF_OpDefinitionBuilderAddOutput(builder, spec)
    for spec in c_attrs:
        ops_h.TF_OpDefinitionBuilderAddAttr(builder, spec)
    ops_h.TF_OpDefinitionBuilderSetIsStateful(builder, is_stateful)
    ops_h.TF_OpDefinitionBuilderSetShapeInferenceFunction(
        builder, ops_h.TF_ShapeInferenceContextSetUnknownShape
    )
    ops_h.TF_RegisterOpDefinition(builder, status.ptr)  # this frees the builder
    status.check()


def loaded_as(path):
    """Return the path under which this process opened the library at `path`, if it has."""
    cdef void* library = dlopen(os.fsencode(path), RTLD_LAZY | RTLD_NOLOAD)
    if library == NULL:
        return None
    cdef const char* name = opened_as(library)
    spelling = os.fspath(path) if name == NULL else os.fsdecode(name)
    dlclose(library)
    return spelling


def exports(path, bytes symbol not None):
    """Tell whether a library that is loaded has this symbol."""
    cdef void* library = dlopen(os.fsencode(path), RTLD_LAZY | RTLD_NOLOAD)
    if library == NULL:
        return False
    cdef bint found = dlsym(library, symbol) != NULL
    dlclose(library)
    return found


def load_ops(path):
    """Load an op library, which is never unloaded. Return the serialized OpList of its ops."""
    for function in ("TF_LoadLibrary", "TF_GetOpList", "TF_DeleteLibraryHandle"):
        require(function)
    cdef bytes encoded = os.fsencode(path)
    cdef const char* name = encoded
    cdef Status status = Status()
    cdef c.TF_Library* library
    with nogil:
        library = c.TF_LoadLibrary(name, status.ptr)
    status.check()
    cdef c.TF_Buffer ops = c.TF_GetOpList(library)
    try:
        return PyBytes_FromStringAndSize(<const char*>ops.data, ops.length)
    finally:
        c.TF_DeleteLibraryHandle(library)


def load_plugin(path):
    """Register the devices, kernels and optimizers of a pluggable device library."""
    require("TF_LoadPluggableDeviceLibrary")
    require("TF_DeletePluggableDeviceLibraryHandle")
    cdef bytes encoded = os.fsencode(path)
    cdef const char* name = encoded
    cdef Status status = Status()
    cdef c.TF_Library* library
    with nogil:
        library = experimental.TF_LoadPluggableDeviceLibrary(name, status.ptr)
    status.check()
    experimental.TF_DeletePluggableDeviceLibraryHandle(library)
