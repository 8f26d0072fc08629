# TensorFlow announces oneDNN while it loads, before it has read TF_CPP_MIN_LOG_LEVEL. So for that
# time C's `stderr`, which glibc lets a program assign, is a stream that drops the notice and passes
# on all else at once. Redirecting descriptor 2 instead would lose the last words of a crash, and
# would reach Python's other threads and their children.

cdef extern from "tfcy/_platform/notices.h" nogil:
    void hide_notices "tfcy_hide_notices"()
    void restore_stderr "tfcy_restore_stderr"()
