/* Python's locks wait with sem_clockwait, which ThreadSanitizer does not intercept. Without this,
   it would take everything that such a lock orders for a race. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <sanitizer/tsan_interface.h>
#include <semaphore.h>
#include <time.h>

static int (*wait_for_real)(sem_t *, clockid_t, const struct timespec *);

__attribute__((constructor)) static void find_it(void) {
    wait_for_real = dlsym(RTLD_NEXT, "sem_clockwait");
}

int sem_clockwait(sem_t *semaphore, clockid_t clock, const struct timespec *deadline) {
    int status = wait_for_real(semaphore, clock, deadline);
    if (status == 0) __tsan_acquire(semaphore);
    return status;
}
