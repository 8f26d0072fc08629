cimport numpy as cnp

from tfcy._values.fetch cimport Result


cdef int copy_result(Result* result, cnp.ndarray array) except -1
