# Hides the notice that TensorFlow prints about oneDNN while it loads.
#
# There is no public way to do this. One static initializer of the library prints the notice, and
# only a later one reads TF_CPP_MIN_LOG_LEVEL. No function of the library can be called before
# those two, and the only variable that stops the notice turns oneDNN off.
#
# So during `dlopen`, C's `stderr`, which glibc lets a program assign, is a stream that drops the
# notice and passes everything else on at once. Descriptor 2 and `sys.stderr` are not touched:
# redirecting the descriptor would lose the message of a crash, and would affect other threads and
# child processes. A test fails if this stops working, or is no longer needed.

cdef extern from "tfcy/_platform/notices.h" nogil:
    void hide_notices "tfcy_hide_notices"()
    void restore_stderr "tfcy_restore_stderr"()
