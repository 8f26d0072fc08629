"""Opens libtensorflow and fills in the function pointers of the `_capi` modules."""

from cpython.pycapsule cimport PyCapsule_GetName, PyCapsule_GetPointer
from libc.stdlib cimport atoi, getenv
from posix.dlfcn cimport RTLD_LAZY, RTLD_LOCAL, dlclose, dlerror, dlopen, dlsym

from tfcy cimport _capi as c
from tfcy._platform.notices cimport hide_notices, restore_stderr

import os
from pathlib import Path

from tfcy import _capi, _capi_eager, _capi_experimental, _capi_ops
from tfcy._ir.registry import answer_from
from tfcy._platform.environment import temporary_default
from tfcy._platform.locks import ForkSafeLock
from tfcy._tensorflow import locate
from tfcy.errors import FailedPreconditionError, UnimplementedError


cdef extern from "<dlfcn.h>" nogil:
    enum:
        RTLD_NOLOAD

    ctypedef struct Dl_info:
        const char* dli_fname

    int dladdr(const void* address, Dl_info* info)


ctypedef void (*LogFunction)(int level, const char* format, ...) noexcept nogil

cdef enum:
    LOG_INFO = 0

# The functions that tfcy calls without `require`. A library that lacks one of them is refused.
ESSENTIAL = frozenset("""
    TF_Version TF_NewStatus TF_DeleteStatus TF_GetCode TF_Message TF_SetStatus
    TF_NewBuffer TF_DeleteBuffer
    TF_NewTensor TF_DeleteTensor TF_TensorMaybeMove TF_TensorType TF_NumDims
    TF_Dim TF_TensorByteSize TF_TensorData TF_TensorElementCount
    TF_NewGraph TF_DeleteGraph TF_GraphOperationByName TF_GraphNextOperation TF_GraphToGraphDef
    TF_GraphGetOpDef TF_GraphGetTensorNumDims TF_GraphGetTensorShape
    TF_GraphNumFunctions TF_GraphGetFunctions TF_FunctionToFunctionDef TF_DeleteFunction
    TF_NewImportGraphDefOptions TF_DeleteImportGraphDefOptions TF_ImportGraphDefOptionsSetPrefix
    TF_ImportGraphDefOptionsSetUniquifyNames TF_ImportGraphDefOptionsSetUniquifyPrefix
    TF_ImportGraphDefOptionsAddInputMapping TF_ImportGraphDefOptionsRemapControlDependency
    TF_ImportGraphDefOptionsAddReturnOperation TF_GraphImportGraphDefWithResults
    TF_ImportGraphDefResultsReturnOperations TF_DeleteImportGraphDefResults
    TF_ImportGraphDefOptionsAddReturnOutput TF_ImportGraphDefResultsReturnOutputs
    TF_NewOperation TF_SetDevice TF_AddInput TF_AddInputList TF_AddControlInput
    TF_SetAttrValueProto TF_SetAttrTensor TF_FinishOperation
    TF_OperationName TF_OperationOpType TF_OperationDevice TF_OperationNumOutputs
    TF_OperationOutputType TF_OperationNumInputs TF_OperationAllInputs
    TF_OperationNumControlInputs TF_OperationGetControlInputs TF_OperationOutputNumConsumers
    TF_OperationOutputConsumers TF_OperationGetAttrValueProto TF_OperationGetAttrTensor
    TF_OperationToNodeDef
    TF_NewSessionOptions TF_DeleteSessionOptions TF_SetTarget TF_SetConfig
    TF_NewSession TF_CloseSession TF_DeleteSession TF_SessionRun
    TF_SessionListDevices TF_DeleteDeviceList TF_DeviceListCount TF_DeviceListName
    TF_DeviceListType TF_DeviceListMemoryBytes
""".split())

cdef bint loaded = False
cdef object library_path = None
cdef str library_source = None
cdef frozenset missing = frozenset()
cdef object lock = ForkSafeLock()


cdef int ensure_runtime() except -1:
    """Load the library, unless that has been done."""
    if not loaded:
        load()
    return 0


def is_loaded():
    return loaded


def load_for(what):
    """Load the library, unless that has been done. If there is none, say that `what` needs it."""
    if not loaded:
        with locate.needing_tensorflow(what):
            load()


cpdef int require(str function) except -1:
    """Raise unless the library has the C function of this name."""
    ensure_runtime()
    if function in missing:
        raise UnimplementedError(
            f"this needs {function}, which TensorFlow {c.TF_Version().decode()} "
            f"({library_path}) does not have; use a newer library"
        )
    return 0


def describe():
    """Return the library's version, its path, how it was found and the functions it lacks."""
    ensure_runtime()
    return c.TF_Version().decode(), str(library_path), library_source, tuple(sorted(missing))


def load(path=None):
    """Bind the library at `path`, or the first that the search finds."""
    source = "load_runtime"
    if path is None and not loaded:
        source = "TFCY_LIBRARY"
        path = os.environ.get(source) or None
    given = None if path is None else locate.resolve_given(path, source)

    with lock:
        present = library_path or already_in_process()
        if given is not None and present is not None and not same_file(given, present):
            raise FailedPreconditionError(
                f"{source} asks for {str(given)!r}, but this process has already loaded "
                f"{str(present)!r}. Two copies of TensorFlow cannot share a process."
            )
        if loaded:
            return
        if given is not None:
            bind(open_file(given), given, source)
        elif present is not None:
            bind(open_file(present), present, "already loaded")
        else:
            search()


cdef bint same_file(first, second) except -1:
    return first == second or (second.exists() and first.samefile(second))


cdef int search() except -1:
    """Bind the first library in the default folders, or else on the system's library path."""
    cdef void* library
    for source, folder in locate.default_folders():
        found = None if folder is None else locate.library_in(folder)
        if found is not None:
            return bind(open_file(found), found, source)
    for name in reversed(locate.LIBRARY_NAMES):
        library = open_quietly(name)
        if library != NULL:
            return bind(library, Path(name), "system")
        reason = os.fsdecode(dlerror())
        if not reason.startswith(name) and "no such file" not in reason:
            raise locate.load_failure(Path(name), reason)
    raise locate.not_found()


cdef object already_in_process():
    """Return the path of a TensorFlow library that the process has loaded, or None."""
    cdef void* library
    for name in locate.LIBRARY_NAMES:
        library = dlopen(os.fsencode(name), RTLD_LAZY | RTLD_NOLOAD)
        if library != NULL:
            path = path_of(library)
            dlclose(library)
            if path is not None:
                return path
    return None


cdef object path_of(void* library):
    """Return the path of the file that provides a library's C API, or None if it has none."""
    cdef Dl_info info
    cdef void* symbol = dlsym(library, b"TF_NewSession")
    if symbol == NULL or not dladdr(symbol, &info):
        return None
    return Path(os.fsdecode(info.dli_fname)).resolve()


cdef void* open_quietly(path) except? NULL:
    """Open a library with its log turned off, unless the user has set a level. NULL: it failed."""
    cdef bytes encoded = os.fsencode(path)
    cdef void* library = dlopen(encoded, RTLD_LAZY | RTLD_NOLOAD)
    if library != NULL:  # whoever loaded it has chosen its log level
        return library
    with temporary_default("TF_CPP_MIN_LOG_LEVEL", "3") as is_default:
        library = open_without_notices(encoded)
        if library != NULL and is_default:
            read_log_level_now(library)
    return library


cdef void read_log_level_now(void* library) noexcept:
    """Make an older library read TF_CPP_MIN_LOG_LEVEL, by logging a message that the level hides.

    TensorFlow 2.18 reads the variable once, when it first logs. Current versions read it while they
    load, and no longer have TF_Log, which is why the `_capi` modules do not declare it.
    """
    cdef LogFunction log = <LogFunction>dlsym(library, b"TF_Log")
    if log != NULL:
        log(LOG_INFO, b"")


cdef void* open_without_notices(const char* name) noexcept:
    cdef void* library
    cdef const char* level = getenv("TF_CPP_MIN_LOG_LEVEL")
    if level != NULL and atoi(level) > 0:
        hide_notices()
    with nogil:
        # RTLD_GLOBAL would expose TensorFlow's LLVM, which aborts beside another one.
        library = dlopen(name, RTLD_LAZY | RTLD_LOCAL)
    restore_stderr()
    return library


cdef void* open_file(path) except NULL:
    cdef void* library = open_quietly(path)
    if library == NULL:
        raise locate.load_failure(path, os.fsdecode(dlerror()))
    return library


cdef int bind(void* library, path, str source) except -1:
    """Check that `library` has the essential functions, and make it the process's library."""
    global loaded, library_path, library_source, missing
    for name in sorted(ESSENTIAL):
        if dlsym(library, name.encode()) == NULL:
            dlclose(library)
            raise locate.load_failure(
                path,
                f"it has no {name}, so it is not TensorFlow's C library, or is far too old. "
                f"The file to use is {' or '.join(locate.LIBRARY_NAMES)}.",
            )
    missing = fill_function_pointers(library)
    library_path = path_of(library)
    library_source = source
    locate.note_loaded(library_path)
    answer_from(op_def)
    loaded = True
    return 0


cdef object op_def(str op_type):
    """Return the serialized OpDef of an op that the bound library has registered, or None."""
    cdef bytes name = op_type.encode("utf-8", "replace")
    if b"\0" in name:
        return None
    # The owners of these handles need this module, so it cannot use them.
    cdef c.TF_Graph* graph = c.TF_NewGraph()
    cdef c.TF_Buffer* buffer = c.TF_NewBuffer()
    cdef c.TF_Status* status = c.TF_NewStatus()
    try:
        c.TF_GraphGetOpDef(graph, name, buffer, status)
        return (<const char*>buffer.data)[:buffer.length] if buffer.length else None
    finally:
        c.TF_DeleteStatus(status)
        c.TF_DeleteBuffer(buffer)
        c.TF_DeleteGraph(graph)


cdef frozenset fill_function_pointers(void* library):
    """Point each variable of the `_capi` modules at its function. Return the names of absent ones.

    Cython has no public way to list what a .pxd file declares, and a second list of hundreds of
    names would go stale. So this reads `__pyx_capi__`, the table through which `cimport` finds the
    variables. tests/tensorflow_api/test_declarations.py checks that the table still has them all.
    """
    cdef void** pointer
    absent = set()
    for module in (_capi, _capi_eager, _capi_experimental, _capi_ops):
        for name, capsule in module.__pyx_capi__.items():
            pointer = <void**>PyCapsule_GetPointer(capsule, PyCapsule_GetName(capsule))
            pointer[0] = dlsym(library, name.encode())
            if pointer[0] == NULL:
                absent.add(name)
    return frozenset(absent)
