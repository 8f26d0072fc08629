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

/* The caller offers a job to a helper, which takes it and is idle again when it has done. The
 * caller may take an offer back, so it never waits for a helper that is slow to wake. */
typedef enum { IDLE, ASLEEP, OFFERED, WORKING } State;

typedef struct {
    Work *work;
    const void *context;
    int64_t least_piece;
    int threads;
} Job;

/* Thread 0 is the caller. Each begins with its own share of the units, which keeps the same data in
 * its cache from one step and one call to the next, and then helps with the others' shares.
 *
 * A cache line may take 200 ns to move between cores, so all that a helper needs is in one. */
typedef struct {
    _Alignas(128) atomic_int state;
    atomic_llong taken; /* the units of its share that some thread has begun */
    int64_t first, length;
    Job job;
    pthread_cond_t wakeup;
} Worker;

static Worker workers[MAX_THREADS];
static int started = 1;
static pthread_mutex_t sleep_lock = PTHREAD_MUTEX_INITIALIZER;
static _Alignas(128) atomic_int callers;
static _Alignas(128) atomic_bool is_taken;
static _Alignas(128) atomic_bool has_failed;
static _Thread_local bool is_taken_here;

static inline void relax(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool change_state(Worker *worker, int from, State to) {
    return atomic_compare_exchange_strong(&worker->state, &from, to);
}

/* Pieces shrink as a share runs out, so that no thread waits long for another's last one. Each pair
 * of threads works towards its common border, so a thread that helps only moves that border. */
static void work_from(int own) {
    const Job job = workers[own].job;
    for (int i = 0; i < job.threads; i++) {
        const int owner = (own % 2 ? own + job.threads - i : own + i) % job.threads;
        Worker *worker = &workers[owner];
        const int64_t first = worker->first, length = worker->length;
        for (int64_t left; (left = length - worker->taken) > 0;) {
            int64_t piece = left / 3 > job.least_piece ? left / 3 : job.least_piece;
            const int64_t taken = atomic_fetch_add(&worker->taken, piece);
            if (piece > length - taken) piece = length - taken;
            if (has_failed) return;
            const int64_t begin = first + (owner % 2 ? length - taken - piece : taken);
            if (piece > 0 && !job.work(job.context, own, begin, begin + piece)) has_failed = true;
        }
    }
}

static void wait_for_job(Worker *self) {
    for (int64_t spins = 1, limit = tfcy_now() + SPIN_NANOSECONDS;; spins++) {
        if (self->state == OFFERED && change_state(self, OFFERED, WORKING)) return;
        relax();
        if (spins % 64 == 0 && tfcy_now() > limit) {
            pthread_mutex_lock(&sleep_lock);
            change_state(self, IDLE, ASLEEP);
            while (self->state == ASLEEP) pthread_cond_wait(&self->wakeup, &sleep_lock);
            pthread_mutex_unlock(&sleep_lock);
            limit = tfcy_now() + SPIN_NANOSECONDS;
        }
    }
}

static void *serve(void *worker) {
    Worker *self = worker;
    tfcy_set_float_mode(tfcy_float_mode() | TFCY_FLUSH_BITS);
    for (;;) {
        wait_for_job(self);
        work_from(self - workers);
        atomic_store_explicit(&self->state, IDLE, memory_order_release);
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

static void offer_job(Worker *helper) {
    if (atomic_exchange(&helper->state, OFFERED) != ASLEEP) return;
    pthread_mutex_lock(&sleep_lock); /* it is free once the thread really waits */
    pthread_mutex_unlock(&sleep_lock);
    pthread_cond_signal(&helper->wakeup);
}

/* Takes the offer back, or waits until the helper has done. */
static void end_job(Worker *helper, const Monitor *monitor) {
    if (helper->state == OFFERED && change_state(helper, OFFERED, IDLE)) return;
    for (int64_t spins = 0; helper->state == WORKING; spins++) {
        if (spins < 4096) {
            relax();
            continue;
        }
        sched_yield(); /* the helper may be waiting for this core */
        /* Only this thread can notice a signal, and the helpers learn of it from the monitor. */
        if (is_interrupted(monitor)) has_failed = true;
    }
}

/* A forked child has only the thread that forked, so the next job starts new ones. That thread has
 * a job only if a signal handler forked. The job then fails, since its helpers' pieces are lost. */
static void forget_threads(void) {
    for (int i = 0; i < MAX_THREADS; i++) workers[i].state = IDLE;
    started = 1;
    pthread_mutex_init(&sleep_lock, NULL);
    callers = is_taken_here;
    is_taken = is_taken_here;
    has_failed = true;
}

__attribute__((constructor)) static void watch_for_forks(void) {
    pthread_atfork(NULL, NULL, forget_threads);
}

void tfcy_pool_enter(void) { callers++; }

void tfcy_pool_leave(void) { callers--; }

static int64_t share_start(int64_t units, int threads, int thread) {
    return units / threads * thread + units % threads * thread / threads;
}

bool tfcy_pool_run(Work *work, const void *context, int64_t units, int64_t least_piece, int threads,
                   int cores, const Monitor *monitor) {
    int available = cores - callers + 1;
    if (threads > available) threads = available;
    if (threads > MAX_THREADS) threads = MAX_THREADS;
    if (threads > units) threads = units;
    if (threads < 2 || atomic_exchange(&is_taken, true)) return work(context, 0, 0, units);

    is_taken_here = true;
    threads = start_threads(threads);
    if (has_failed) has_failed = false; /* a write would take its line from the helpers */
    for (int i = 0; i < threads; i++) {
        Worker *worker = &workers[i];
        atomic_store_explicit(&worker->taken, 0, memory_order_relaxed);
        worker->first = share_start(units, threads, i);
        worker->length = share_start(units, threads, i + 1) - worker->first;
        worker->job = (Job){work, context, least_piece, threads};
    }
    for (int i = 1; i < threads; i++) offer_job(&workers[i]);
    work_from(0);
    for (int i = 1; i < threads; i++) end_job(&workers[i], monitor);
    bool succeeded = !has_failed;
    is_taken_here = false;
    is_taken = false;
    return succeeded;
}
