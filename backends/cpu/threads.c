/* The device's workers: when they are woken, who has them, and when they sleep. */
#include "device.h"

#include <pthreadpool.h>
#include <sched.h>
#include <time.h>
#include <unistd.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
/* ThreadSanitizer cannot see pthreadpool's fork and join. */
#define PUBLISH(address) __tsan_release(address)
#define OBSERVE(address) __tsan_acquire(address)
#else
#define PUBLISH(address) (void)(address)
#define OBSERVE(address) (void)(address)
#endif

enum {
    FORK_CYCLES = 20000,  /* below this, a fork and join costs more than it saves */
    WAKE_CYCLES = 250000, /* the same for waking workers from their sleep */
    MOST_CORES = 8192,
};

/* A join waits for every worker, and on a crowded machine that takes a slice of the scheduler's
 * time. After two such stalls close together, only ops that dwarf a stall use workers for a while.
 */
static const double stall_seconds = 0.001, close_seconds = 0.02, crowded_seconds = 0.1;
static const double cycles_despite_stalls = 5e7;

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

uint32_t allowed_cores(void)
{
    cpu_set_t cores[MOST_CORES / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof cores, cores) != 0)
        return (uint32_t)larger(1, sysconf(_SC_NPROCESSORS_ONLN));
    return (uint32_t)CPU_COUNT_S(sizeof cores, cores);
}

static void do_nothing(void *context, size_t task)
{
    (void)context;
    (void)task;
}

static void send_to_sleep(cpu_device *device)
{
    pthreadpool_parallelize_1d(device->pool, do_nothing, NULL, device->threads,
                               PTHREADPOOL_FLAG_YIELD_WORKERS);
}

tn_status start_workers(cpu_device *device)
{
    if (device->threads == 1)
        return TN_OK;
    device->pool = pthreadpool_create(device->threads);
    if (!device->pool)
        return host->fail(TN_OUT_OF_MEMORY, "cannot start %u threads", device->threads);
    send_to_sleep(device);
    return TN_OK;
}

void stop_workers(cpu_device *device)
{
    pthreadpool_destroy(device->pool);
}

uint32_t kernel_threads(const cpu_kernel *kernel)
{
    return kernel->cycles < FORK_CYCLES ? 1 : kernel->device->threads;
}

static void run_task(cpu_job *job, task_fn *run, char *memory, int64_t task)
{
    run(job, memory, task);
#ifdef __x86_64__
    __builtin_ia32_sfence(); /* for what was written past the cache */
#endif
}

typedef struct task_batch {
    cpu_job *job;
    task_fn *run;
    pthread_t caller;
    double caller_finished; /* its latest task */
} task_batch;

static void run_on_worker(void *context, size_t task)
{
    /* pthreadpool does not number its threads. Each belongs to one pool for all its life. */
    static _Thread_local uint32_t worker_number;
    OBSERVE(context);
    task_batch *batch = context;
    const cpu_kernel *kernel = batch->job->state;
    size_t number = 0;
    if (!pthread_equal(pthread_self(), batch->caller)) {
        if (!worker_number)
            worker_number = atomic_fetch_add(&kernel->device->numbered_workers, 1) + 1;
        number = worker_number;
    }
    run_task(batch->job, batch->run, batch->job->workers + number * kernel->worker_bytes,
             (int64_t)task);
    if (number == 0)
        batch->caller_finished = seconds_now();
    PUBLISH(context);
}

/* The caller worked from `start` to `finished`, and has been waiting for the workers since. */
static void watch_for_stall(cpu_device *device, double start, double finished)
{
    double now = seconds_now(), waited = now - finished;
    if (waited < stall_seconds || waited < finished - start)
        return;
    if (start - device->last_stall < close_seconds)
        device->crowded_until = now + crowded_seconds;
    device->last_stall = now;
}

/* A thread that finds the workers taken computes alone, so threads never wait for each other. */
static bool hire_workers(cpu_crew *crew, const cpu_kernel *kernel)
{
    cpu_device *device = crew->device;
    if (crew->cycles < WAKE_CYCLES ||
        (!crew->has_workers && pthread_mutex_trylock(&device->pool_lock) != 0))
        return false;
    if (kernel->cycles >= cycles_despite_stalls || seconds_now() >= device->crowded_until)
        crew->has_workers = true;
    else if (crew->has_workers)
        dismiss_crew(crew);
    else
        pthread_mutex_unlock(&device->pool_lock);
    return crew->has_workers;
}

void run_tasks(cpu_job *job, int64_t count, task_fn *run)
{
    if (count == 1 || kernel_threads(job->state) == 1 || !hire_workers(job->crew, job->state)) {
        for (int64_t task = 0; task < count; task++)
            run_task(job, run, job->workers, task);
        return;
    }
    double start = seconds_now();
    task_batch batch = {job, run, pthread_self(), start};
    PUBLISH(&batch);
    pthreadpool_parallelize_1d(job->crew->device->pool, run_on_worker, &batch, count, 0);
    OBSERVE(&batch);
    watch_for_stall(job->crew->device, start, batch.caller_finished);
}

void dismiss_crew(cpu_crew *crew)
{
    if (!crew->has_workers)
        return;
    double start = seconds_now();
    send_to_sleep(crew->device);
    watch_for_stall(crew->device, start, start);
    pthread_mutex_unlock(&crew->device->pool_lock);
    crew->has_workers = false;
}
