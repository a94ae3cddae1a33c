// The cpu target's thread pool. Threads claim tasks from one counter, spin for a moment between launches, and
// sleep between inferences. It is built without headers, so the few library functions are declared here.

typedef long long i64;
typedef unsigned long long u64;
typedef struct { u64 words[16]; } CoreSet;
typedef struct { i64 seconds, nanoseconds; } Clock;

extern int pthread_create(u64 *, const void *, void *(*)(void *), void *);
extern int sched_getaffinity(int, u64, CoreSet *);
extern int sched_setaffinity(int, u64, const CoreSet *);
extern int sched_yield(void);
extern int clock_gettime(int, Clock *);
extern long syscall(long, ...);

#if defined(__x86_64__)
#define SYS_FUTEX 202
#define RELAX() __builtin_ia32_pause()
#else
#define SYS_FUTEX 98
#define RELAX() __asm__ volatile("yield")
#endif
#define FUTEX_WAIT_PRIVATE 128
#define FUTEX_WAKE_PRIVATE 129
#define CLOCK_MONOTONIC 1
#define SPINS_BEFORE_YIELD 2000
#define YIELDS_BEFORE_SLEEP 4
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_SEQ_CST)

typedef struct {
    void (*kernel)(void **arguments, i64 task, char *scratch);
    void **arguments;
    i64 tasks;
} Launch;

// Tickets count up for ever, and a launch owns those from `first` to `limit`. A thread that has claimed one holds up
// the launch, so `launch`, `first` and `scratch` cannot change under it.
static struct {
    _Alignas(64) i64 next;
    _Alignas(64) i64 done;
    _Alignas(64) i64 limit;
    const Launch *launch;
    i64 first;
    char *scratch;
    i64 scratch_stride;
    int running;
    int threads;
    int pinned;
    CoreSet cores;
} pool;

static void pin_to(int rank) {
    for (int core = 0; core < 1024; core++)
        if (pool.cores.words[core / 64] >> core % 64 & 1 && rank-- == 0) {
            CoreSet one = {0};
            one.words[core / 64] = 1ull << core % 64;
            sched_setaffinity(0, sizeof one, &one);
            return;
        }
}

static int run_one_task(i64 rank) {
    i64 ticket = LOAD(pool.next);
    while (ticket < LOAD(pool.limit))
        if (__atomic_compare_exchange_n(&pool.next, &ticket, ticket + 1, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) {
            pool.launch->kernel(pool.launch->arguments, ticket - pool.first, pool.scratch + rank * pool.scratch_stride);
            ADD(pool.done, 1);
            return 1;
        }
    return 0;
}

static void *work(void *rank) {
    if (pool.pinned) pin_to((i64)rank);
    for (i64 idle = 0;; idle++) {
        if (run_one_task((i64)rank)) idle = 0;
        else if (idle % SPINS_BEFORE_YIELD) RELAX();
        else if (idle < SPINS_BEFORE_YIELD * YIELDS_BEFORE_SLEEP || LOAD(pool.running)) sched_yield();
        else syscall(SYS_FUTEX, &pool.running, FUTEX_WAIT_PRIVATE, 0, 0, 0, 0), idle = 0;
    }
}

// Returns the number of threads, the caller included. They are pinned only if they take every allowed core, since
// two processes that each want a few would otherwise choose the same ones.
int pool_start(int threads) {
    int cores = 0;
    if (sched_getaffinity(0, sizeof pool.cores, &pool.cores) == 0)
        for (int word = 0; word < 16; word++) cores += __builtin_popcountll(pool.cores.words[word]);
    pool.pinned = threads > 1 && threads == cores;
    u64 thread;
    for (pool.threads = 1; pool.threads < threads; pool.threads++)
        if (pthread_create(&thread, 0, work, (void *)(i64)pool.threads)) break;
    return pool.threads;
}

static i64 now(void) {
    Clock clock;
    clock_gettime(CLOCK_MONOTONIC, &clock);
    return clock.seconds * 1000000000 + clock.nanoseconds;
}

// Runs the launches `repeats` times. `stamps` gets the nanoseconds before the first launch and after each one.
void pool_run(const Launch *launches, i64 count, i64 repeats, char *scratch, i64 scratch_stride, i64 *stamps) {
    CoreSet callers;
    int pin = pool.pinned && sched_getaffinity(0, sizeof callers, &callers) == 0;
    if (pin) pin_to(0);
    pool.scratch = scratch;
    pool.scratch_stride = scratch_stride;
    STORE(pool.running, 1);
    syscall(SYS_FUTEX, &pool.running, FUTEX_WAKE_PRIVATE, pool.threads, 0, 0, 0);
    *stamps++ = now();
    for (i64 step = 0; step < count * repeats; step++) {
        pool.launch = &launches[step % count];
        pool.first = pool.limit;
        STORE(pool.limit, pool.first + pool.launch->tasks);
        while (run_one_task(0)) {}
        for (i64 idle = 1; LOAD(pool.done) < pool.limit; idle++)
            if (idle % SPINS_BEFORE_YIELD) RELAX();
            else sched_yield();
        *stamps++ = now();
    }
    STORE(pool.running, 0);
    if (pin) sched_setaffinity(0, sizeof callers, &callers);
}
