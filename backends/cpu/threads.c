/* The device's workers: when they are woken, who has them, and when they sleep. */
#include "device.h"

#include "workers.h"
#include <sched.h>
#include <unistd.h>

enum {
    FORK_CYCLES = 20000,  /* below this, a fork and join costs more than it saves */
    WAKE_CYCLES = 250000, /* the same for waking workers from their sleep */
};

/* A join waits for every worker, and on a crowded machine that takes a slice of the scheduler's
 * time. After two such stalls close together, only ops that dwarf a stall use workers for a while.
 */
static const double stall_seconds = 0.001, close_seconds = 0.02, crowded_seconds = 0.1;
static const double cycles_despite_stalls = 5e7;

uint32_t allowed_cores(void)
{
    cpu_set_t cores[MOST_CORES / CPU_SETSIZE];
    if (sched_getaffinity(0, sizeof cores, cores) != 0)
        return (uint32_t)larger(1, sysconf(_SC_NPROCESSORS_ONLN));
    return (uint32_t)CPU_COUNT_S(sizeof cores, cores);
}

/* The open devices, which the child of a fork must repair. */
static cpu_device *open_devices;
static pthread_mutex_t open_devices_lock = PTHREAD_MUTEX_INITIALIZER;

static void lock_devices(void)
{
    pthread_mutex_lock(&open_devices_lock);
}

static void unlock_devices(void)
{
    pthread_mutex_unlock(&open_devices_lock);
}

/* The child has no workers, and none of the threads that may have held a device's locks. */
static void repair_in_child(void)
{
    for (cpu_device *device = open_devices; device; device = device->next_open) {
        pthread_mutex_init(&device->pool_lock, NULL);
        workers_abandon(device->pool);
        device->pool = NULL;
    }
    unlock_devices();
}

static void watch_forks(void)
{
    pthread_atfork(lock_devices, unlock_devices, repair_in_child);
}

tn_status start_workers(cpu_device *device)
{
    device->pool = workers_start(device->threads);
    if (!device->pool)
        return host->fail(TN_OUT_OF_MEMORY, "no memory for %u threads", device->threads);
    uint32_t started = workers_count(device->pool);
    if (started < device->threads)
        host->log(TN_LOG_WARNING,
                  "cpu computes with %u of %u threads, as the system starts no more", started,
                  device->threads);
    device->threads = started;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    lock_devices();
    device->next_open = open_devices;
    open_devices = device;
    unlock_devices();
    return TN_OK;
}

void stop_workers(cpu_device *device)
{
    lock_devices();
    for (cpu_device **link = &open_devices; *link; link = &(*link)->next_open)
        if (*link == device) {
            *link = device->next_open;
            break;
        }
    unlock_devices();
    workers_stop(device->pool);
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
    double caller_finished; /* its latest task */
} task_batch;

static void run_on_worker(void *context, uint32_t thread, int64_t task)
{
    task_batch *batch = context;
    const cpu_kernel *kernel = batch->job->state;
    run_task(batch->job, batch->run, batch->job->workers + thread * kernel->worker_bytes, task);
    if (thread == 0)
        batch->caller_finished = seconds_now();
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
static bool acquire_pool(pool_claim *claim, const cpu_kernel *kernel)
{
    cpu_device *device = claim->device;
    if (claim->cycles < WAKE_CYCLES ||
        (!claim->has_workers && pthread_mutex_trylock(&device->pool_lock) != 0))
        return false;
    if (!device->pool) /* in the child of a fork */
        device->pool = workers_start(device->threads);
    claim->has_workers = true;
    if (!device->pool ||
        (kernel->cycles < cycles_despite_stalls && seconds_now() < device->crowded_until))
        release_pool(claim);
    return claim->has_workers;
}

void run_tasks(cpu_job *job, int64_t count, task_fn *run)
{
    if (count == 1 || kernel_threads(job->state) == 1 || !acquire_pool(job->claim, job->state)) {
        for (int64_t task = 0; task < count; task++)
            run_task(job, run, job->workers, task);
        return;
    }
    double start = seconds_now();
    task_batch batch = {job, run, start};
    workers_run(job->claim->device->pool, count, run_on_worker, &batch);
    watch_for_stall(job->claim->device, start, batch.caller_finished);
}

void release_pool(pool_claim *claim)
{
    if (!claim->has_workers)
        return;
    if (claim->device->pool)
        workers_sleep(claim->device->pool);
    pthread_mutex_unlock(&claim->device->pool_lock);
    claim->has_workers = false;
}
