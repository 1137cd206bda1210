/* Starts the workers, and starts them again when a plugin crashes or hangs. This process never
 * loads a plugin itself, since GPU drivers do not survive a fork. */
#include "check.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_DEATHS = 3, POLL_MICROSECONDS = 5000 };

typedef struct child {
    pid_t pid; /* 0 when it has no more to do */
    station *station;
    int64_t steps_seen;
    double seen_at;
} child;

typedef struct supervisor {
    campaign *run;
    child *children;
    bool *announced;
    int *deaths; /* for each task, those of its suite */
} supervisor;

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return allocated(memory == MAP_FAILED ? NULL : memory);
}

static tn_status start_if_needed(const campaign *run, child *c)
{
    int64_t next = c->station->first;
    while (next < run->task_count && run->tasks[next].verdict != VERDICT_PENDING)
        next += run->jobs;
    if (next >= run->task_count)
        return TN_OK;
    c->station->stage = STAGE_OPENING;
    c->seen_at = seconds_now();
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0)
        return tn_fail(TN_IO_ERROR, "cannot start a process: %s", strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(STDERR_FILENO, STDOUT_FILENO); /* what a plugin prints is no result */
        work(run, c->station);
        exit(EXIT_SUCCESS);
    }
    c->pid = pid;
    return TN_OK;
}

/* A suite that keeps killing workers is given up, or a hanging op would take hours. */
static void blame(supervisor *s, int64_t index, const char *how)
{
    task *tasks = s->run->tasks;
    snprintf(tasks[index].reason, sizeof tasks[index].reason, "the plugin %s", how);
    tasks[index].verdict = VERDICT_FAILED;
    for (int64_t i = 0; i < s->run->task_count; i++)
        if (tasks[i].suite == tasks[index].suite && ++s->deaths[i] >= MOST_DEATHS &&
            tasks[i].verdict == VERDICT_PENDING)
            tasks[i].verdict = VERDICT_NOT_RUN;
}

static tn_status bury(supervisor *s, child *c, int status, bool hung)
{
    station *at = c->station;
    char how[128];
    c->pid = 0;
    if (hung)
        snprintf(how, sizeof how, "hung for %g s", s->run->timeout);
    else if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "crashed (%s)", strsignal(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "ended the process with status %d", WEXITSTATUS(status));

    CASE_REQUIRE(!at->problem[0], "%s", at->problem);
    CASE_REQUIRE(at->stage != STAGE_OPENING, "the plugin %s while it was opened", how);
    CASE_REQUIRE(at->stage < STAGE_CLOSING || (at->stage == STAGE_DONE && status == 0),
                 "the plugin %s while it was closed", how);
    snprintf(s->run->device_id, sizeof s->run->device_id, "%s", at->device);
    if (at->stage == STAGE_CASE)
        blame(s, at->task, how);
    else if (at->stage == STAGE_COMPILING)
        at->alone_until = at->task + 1;
    return start_if_needed(s->run, c);
}

static int stop(const child *c)
{
    int status = 0;
    kill(c->pid, SIGKILL);
    waitpid(c->pid, &status, 0);
    return status;
}

static tn_status watch(supervisor *s, child *c)
{
    int status = 0;
    if (waitpid(c->pid, &status, WNOHANG) != 0)
        return bury(s, c, status, false);
    int64_t steps = c->station->steps;
    if (steps != c->steps_seen) {
        c->steps_seen = steps;
        c->seen_at = seconds_now();
    }
    bool hung = s->run->timeout > 0 && seconds_now() - c->seen_at > s->run->timeout;
    return hung ? bury(s, c, stop(c), true) : TN_OK;
}

/* Tells of new failures at once, and of progress on a terminal. */
static void announce(supervisor *s, bool running)
{
    const campaign *run = s->run;
    int64_t done = 0;
    for (int64_t i = 0; i < run->task_count; i++) {
        verdict given = run->tasks[i].verdict;
        done += given != VERDICT_PENDING;
        if (given == VERDICT_FAILED && !s->announced[i]) {
            s->announced[i] = true;
            run->on_failure(run, &run->tasks[i]);
        }
    }
    if (!isatty(STDERR_FILENO) || run->describes)
        return;
    if (running)
        fprintf(stderr, "%" PRId64 " of %" PRId64 " cases", done, run->task_count);
    fputs("\033[K\r", stderr);
}

static tn_status watch_all(supervisor *s)
{
    station *stations = shared_memory(s->run->jobs * sizeof *stations);
    for (int64_t i = 0; i < s->run->jobs; i++) {
        s->children[i].station = &stations[i];
        stations[i].first = i;
        TN_TRY(start_if_needed(s->run, &s->children[i]));
    }
    for (bool running = true; running;) {
        usleep(POLL_MICROSECONDS);
        running = false;
        for (child *c = s->children; c < s->children + s->run->jobs; c++) {
            if (c->pid)
                TN_TRY(watch(s, c));
            running |= c->pid != 0;
        }
        announce(s, running);
    }
    return TN_OK;
}

tn_status supervise(campaign *run)
{
    /* Static, so that a leak checker in a worker finds these still in use. */
    static supervisor s;
    s = (supervisor){run, allocated(calloc(run->jobs, sizeof *s.children)),
                     allocated(calloc(run->task_count, sizeof *s.announced)),
                     allocated(calloc(run->task_count, sizeof *s.deaths))};
    signal(SIGCHLD, SIG_DFL); /* if it came ignored, the workers' statuses would be lost */
    tn_status status = watch_all(&s);
    for (int64_t i = 0; i < run->jobs; i++)
        if (s.children[i].pid)
            stop(&s.children[i]);
    free(s.children);
    free(s.announced);
    free(s.deaths);
    return status;
}
