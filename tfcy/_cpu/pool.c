#include "pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stddef.h>

#include "tfcy/_platform/clock.h"
#include "tfcy/_platform/denormals.h"

enum {
    /* Waking a thread takes longer than many steps, so one waits this long before it sleeps. */
    SPIN_NANOSECONDS = 100000,
    STACK_BYTES = 512 << 10,
};

/* Thread 0 is the caller. Each begins with its own share of the units, which keeps the same weights
 * in its cache from one call to the next, and then helps with the others' shares. */
typedef struct {
    _Alignas(128) atomic_llong next;
    int64_t end;
    atomic_bool has_work, is_asleep;
    pthread_cond_t wakeup;
} Worker;

static Worker workers[MAX_THREADS];
static int started = 1;
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(128) atomic_int callers;
static _Alignas(128) atomic_bool is_taken;
static _Thread_local bool is_taken_here;

/* A thread may read the job only while it is counted in `helpers` and has seen it open. So the
 * caller never waits for one that is slow to wake. */
static _Alignas(128) struct {
    atomic_bool is_open, has_failed;
    atomic_int helpers;
    Work *work;
    const void *context;
    int64_t least_piece;
    int threads;
} job;

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Pieces shrink as a share runs out, so that no thread waits long for another's last one. */
static void work_from(int own) {
    for (int i = 0; i < job.threads; i++) {
        Worker *worker = &workers[(own + i) % job.threads];
        for (int64_t left; (left = worker->end - worker->next) > 0;) {
            int64_t piece = left / 3 > job.least_piece ? left / 3 : job.least_piece;
            int64_t begin = atomic_fetch_add(&worker->next, piece);
            int64_t end = worker->end - begin < piece ? worker->end : begin + piece;
            if (job.has_failed) return;
            if (begin < end && !job.work(job.context, own, begin, end)) job.has_failed = true;
        }
    }
}

static void wait_for_work(Worker *self) {
    for (int64_t spins = 1, limit = tfcy_now() + SPIN_NANOSECONDS; !self->has_work; spins++) {
        relax();
        if (spins % 64 == 0 && tfcy_now() > limit) {
            pthread_mutex_lock(&sleep_lock);
            self->is_asleep = true;
            while (!self->has_work) pthread_cond_wait(&self->wakeup, &sleep_lock);
            self->is_asleep = false;
            pthread_mutex_unlock(&sleep_lock);
        }
    }
    self->has_work = false;
}

static void *serve(void *worker) {
    int own = (Worker *)worker - workers;
    tfcy_set_float_mode(tfcy_float_mode() | TFCY_FLUSH_BITS);
    for (;;) {
        wait_for_work(worker);
        job.helpers++;
        if (job.is_open && own < job.threads) work_from(own);
        job.helpers--;
    }
    return NULL;
}

/* Starts threads until there are `wanted`, and returns how many of those there are. They block all
 * signals, which are meant for the program's own threads. */
static int start_threads(int wanted) {
    if (started >= wanted) return wanted;
    sigset_t all, before;
    pthread_attr_t attributes;
    pthread_t thread;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
    for (; started < wanted; started++) {
        pthread_cond_init(&workers[started].wakeup, NULL);
        if (pthread_create(&thread, &attributes, serve, &workers[started])) break;
    }
    pthread_attr_destroy(&attributes);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return started;
}

static void wake(Worker *worker) {
    if (atomic_exchange(&worker->has_work, true) || !worker->is_asleep) return;
    pthread_mutex_lock(&sleep_lock); /* it is free once the thread really waits */
    pthread_mutex_unlock(&sleep_lock);
    pthread_cond_signal(&worker->wakeup);
}

/* A forked child has only the thread that forked, so the next job starts new ones. That thread has
 * a job only if a signal handler forked. The job then fails, since its helpers' pieces are lost. */
static void forget_threads(void) {
    for (int i = 0; i < MAX_THREADS; i++) workers[i].has_work = workers[i].is_asleep = false;
    started = 1;
    pthread_mutex_init(&sleep_lock, NULL);
    callers = is_taken_here;
    is_taken = is_taken_here;
    job.is_open = false;
    job.has_failed = true;
    job.helpers = 0;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

void tfcy_pool_enter(void) { callers++; }

void tfcy_pool_leave(void) { callers--; }

bool tfcy_pool_run(Work *work, const void *context, int64_t units, int64_t least_piece, int threads,
                   int cores, const Monitor *monitor) {
    int available = cores - callers + 1;
    if (threads > available) threads = available;
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    if (threads > units) threads = units;
    if (threads < 2 || atomic_exchange(&is_taken, true)) return work(context, 0, 0, units);

    is_taken_here = true;
    threads = start_threads(threads);
    for (int i = 0; i < threads; i++) {
        atomic_store_explicit(&workers[i].next, units / threads * i, memory_order_relaxed);
        workers[i].end = i + 1 == threads ? units : units / threads * (i + 1);
    }
    job.work = work;
    job.context = context;
    job.threads = threads;
    job.least_piece = least_piece;
    job.has_failed = false;
    job.is_open = true;
    for (int i = 1; i < threads; i++) wake(&workers[i]);
    work_from(0);
    job.is_open = false;
    for (int64_t spins = 0; job.helpers; spins++) {
        if (spins < 4096) {
            relax();
        } else { /* the helper may be waiting for this core */
            sched_yield();
            /* Only this thread can notice a signal, and the helpers learn of it from the monitor.
             */
            if (is_interrupted(monitor)) job.has_failed = true;
        }
    }
    bool succeeded = !job.has_failed;
    is_taken_here = false;
    is_taken = false;
    return succeeded;
}
