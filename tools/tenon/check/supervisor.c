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

enum { MOST_CRASHES = 3, POLL_MICROSECONDS = 5000, SECONDS_BETWEEN_LINES = 2 };

typedef struct child {
    pid_t pid; /* 0 when it has no more to do */
    worker_status *shared;
    int64_t steps_seen;
    double seen_at;
} child;

typedef struct supervisor {
    check_run *run;
    child *children;
    bool *reported;
    int *crashes;   /* for each task, how often its suite has crashed or hung a worker */
    int64_t logged; /* the number of cases done in the latest line of progress, or -1 */
    double logged_at;
} supervisor;

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    return allocated(memory == MAP_FAILED ? NULL : memory);
}

static tn_status start_if_needed(const check_run *run, child *c)
{
    int64_t next = c->shared->first;
    while (next < run->task_count && run->tasks[next].verdict != VERDICT_PENDING)
        next += run->jobs;
    if (next >= run->task_count)
        return TN_OK;
    c->shared->stage = STAGE_OPENING;
    c->seen_at = seconds_now();
    fflush(NULL);
    pid_t pid = fork();
    if (pid < 0)
        return tn_fail(TN_IO_ERROR, "cannot start a process: %s", strerror(errno));
    if (pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        dup2(STDERR_FILENO, STDOUT_FILENO); /* keeps a plugin's prints out of the report */
        work(run, c->shared);
        exit(EXIT_SUCCESS);
    }
    c->pid = pid;
    return TN_OK;
}

/* Fails the task that a worker crashed or hung in. After MOST_CRASHES of those the rest of the
 * suite is not run, since an op that always hangs would take hours. */
static void fail_task(supervisor *s, int64_t index, const char *how)
{
    task *tasks = s->run->tasks;
    snprintf(tasks[index].reason, sizeof tasks[index].reason, "the plugin %s", how);
    tasks[index].verdict = VERDICT_FAILED;
    for (int64_t i = 0; i < s->run->task_count; i++)
        if (tasks[i].suite == tasks[index].suite && ++s->crashes[i] >= MOST_CRASHES &&
            tasks[i].verdict == VERDICT_PENDING)
            tasks[i].verdict = VERDICT_NOT_RUN;
}

/* Records why a worker ended, and starts another if it left tasks undone. */
static tn_status handle_exit(supervisor *s, child *c, int status, bool hung)
{
    worker_status *last = c->shared;
    char how[128];
    c->pid = 0;
    if (hung)
        snprintf(how, sizeof how, "hung for %g s", s->run->timeout);
    else if (WIFSIGNALED(status))
        snprintf(how, sizeof how, "crashed (%s)", strsignal(WTERMSIG(status)));
    else
        snprintf(how, sizeof how, "ended the process with status %d", WEXITSTATUS(status));

    CASE_REQUIRE(!last->problem[0], "%s", last->problem);
    CASE_REQUIRE(last->stage != STAGE_OPENING, "the plugin %s while it was opened", how);
    CASE_REQUIRE(last->stage < STAGE_CLOSING || (last->stage == STAGE_DONE && status == 0),
                 "the plugin %s while it was closed", how);
    snprintf(s->run->device_id, sizeof s->run->device_id, "%s", last->device);
    if (last->stage == STAGE_CASE)
        fail_task(s, last->task, how);
    else if (last->stage == STAGE_COMPILING)
        last->unbatched_until = last->task + 1;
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
        return handle_exit(s, c, status, false);
    int64_t steps = c->shared->steps;
    if (steps != c->steps_seen) {
        c->steps_seen = steps;
        c->seen_at = seconds_now();
    }
    bool hung = s->run->timeout > 0 && seconds_now() - c->seen_at > s->run->timeout;
    return hung ? handle_exit(s, c, stop(c), true) : TN_OK;
}

static void log_progress(supervisor *s, int64_t done, bool running)
{
    bool is_due = s->logged < 0 || !running || seconds_now() > s->logged_at + SECONDS_BETWEEN_LINES;
    if (done == s->logged || !is_due)
        return;
    fprintf(stderr, "%" PRId64 " of %" PRId64 " cases\n", done, s->run->task_count);
    s->logged = done;
    s->logged_at = seconds_now();
}

/* Tells of new failures at once, and of progress. */
static void report_progress(supervisor *s, bool running)
{
    const check_run *run = s->run;
    int64_t done = 0;
    for (int64_t i = 0; i < run->task_count; i++) {
        verdict given = run->tasks[i].verdict;
        done += given != VERDICT_PENDING;
        if (given == VERDICT_FAILED && !s->reported[i]) {
            s->reported[i] = true;
            run->on_failure(run, &run->tasks[i]);
        }
    }
    if (run->describes)
        return;
    if (!isatty(STDERR_FILENO)) {
        if (run->logs_progress)
            log_progress(s, done, running);
        return;
    }
    if (running)
        fprintf(stderr, "%" PRId64 " of %" PRId64 " cases", done, run->task_count);
    fputs("\033[K\r", stderr);
}

static tn_status watch_all(supervisor *s)
{
    worker_status *statuses = shared_memory(s->run->jobs * sizeof *statuses);
    for (int64_t i = 0; i < s->run->jobs; i++) {
        s->children[i].shared = &statuses[i];
        statuses[i].first = i;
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
        report_progress(s, running);
    }
    return TN_OK;
}

tn_status supervise(check_run *run)
{
    /* Static, so that a leak checker in a worker finds these still in use. */
    static supervisor s;
    s = (supervisor){run, allocated(calloc(run->jobs, sizeof *s.children)),
                     allocated(calloc(run->task_count, sizeof *s.reported)),
                     allocated(calloc(run->task_count, sizeof *s.crashes)), .logged = -1};
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would discard the exit statuses */
    tn_status status = watch_all(&s);
    for (int64_t i = 0; i < run->jobs; i++)
        if (s.children[i].pid)
            stop(&s.children[i]);
    free(s.children);
    free(s.reported);
    free(s.crashes);
    return status;
}
