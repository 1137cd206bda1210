/* A property of the executor and the backends: a random graph, placed at random and run several
 * times, gives what the reference gives without fusion or reuse of memory.
 *
 *     test-random-graphs DEVICES FIRST_SEED COUNT [PROCESSES]
 *
 * DEVICES is `host`, a GPU plugin or a list of devices. A single graph is explained as it
 * runs. An interrupt ends the test early, with the report of what it has run.
 */
#include "devices.h"
#include "verdict.h"

#include <inttypes.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST_PROCESSES = 64, GRAPHS_FOR_EVERY_PRIMITIVE = 300 };

typedef struct worker {
    char current[512]; /* what is being tried, for when an assertion or a signal ends it */
    uint64_t verdicts[VERDICTS];
    tally counts;
} worker;

/* In memory that the processes share. */
struct progress {
    atomic_uint_fast64_t next_group;
    atomic_bool is_interrupted;
    worker workers[MOST_PROCESSES];
};
static struct progress *progress;

static const char *mix;
static uint64_t first_seed, seed_count, process_count;

static void interrupt(int number)
{
    (void)number;
    progress->is_interrupted = true;
}

/* The first seed of the next group that no process has taken. */
static uint64_t take_group(void)
{
    uint64_t seed = progress->next_group++ * SEEDS_IN_GROUP;
    return seed > first_seed ? seed : first_seed;
}

static void try_seeds(worker *self)
{
    tn_context *reference = open_or_skip("reference,reverser", TN_OPEN_STRICT);
    static open_lists lists;
    for (uint64_t seed = take_group(); seed < first_seed + seed_count && !progress->is_interrupted;
         seed = (seed + 1) % SEEDS_IN_GROUP ? seed + 1 : take_group()) {
        const open_list *list = open_for_seed(&lists, mix, seed);
        snprintf(self->current, sizeof self->current, "seed %" PRIu64 " on %s", seed, list->names);
        setting tested = {list->context, .counts = &self->counts, .explains = seed_count == 1,
                          .has_gpu = list->has_gpu};
        self->verdicts[judge_seed(reference, tested, seed, self->current)]++;
        self->current[0] = '\0';
    }
    close_lists(&lists);
    tn_close(reference);
}

/* Gives the number that failed. */
static int try_seeds_in_processes(void)
{
    fflush(NULL);
    for (worker *each = progress->workers; each < progress->workers + process_count; each++) {
        pid_t child = fork();
        assert_true(child >= 0);
        if (child == 0) {
            try_seeds(each);
            exit(EXIT_SUCCESS);
        }
    }
    int failed = 0;
    for (int status; wait(&status) > 0;)
        failed += status != 0;
    return failed;
}

static void random_graphs_equal_the_reference(void **state)
{
    (void)state;
    int failed_processes = 0;
    if (process_count == 1)
        try_seeds(progress->workers);
    else
        failed_processes = try_seeds_in_processes();

    static tally counts;
    uint64_t verdicts[VERDICTS] = {0}, graphs = 0;
    for (const worker *each = progress->workers; each < progress->workers + process_count; each++) {
        tally_merge(&counts, &each->counts);
        for (int i = 0; i < VERDICTS; i++) {
            verdicts[i] += each->verdicts[i];
            graphs += each->verdicts[i];
        }
    }
    if (seed_count > 1)
        tally_print(&counts);
    print_message("%" PRIu64 " graphs: %" PRIu64 " within the bound, %" PRIu64
                  " within noise, %" PRIu64 " unstable, %" PRIu64 " wrong\n",
                  graphs, verdicts[WITHIN_BOUND], verdicts[WITHIN_NOISE], verdicts[UNSTABLE],
                  verdicts[WRONG]);
    assert_int_equal(failed_processes, 0);
    assert_int_equal(verdicts[WRONG], 0);
    assert_true(graphs > 0);
    assert_true(verdicts[WITHIN_NOISE] + verdicts[UNSTABLE] <= 2 + graphs / 20);
    const char *missing = tally_missing_primitive(&counts);
    if (missing && graphs >= GRAPHS_FOR_EVERY_PRIMITIVE)
        fail_msg("no graph has run %s", missing);
}

int main(int argc, char **argv)
{
    process_count = argc == 5 ? strtoull(argv[4], NULL, 10) : 1;
    if (argc < 4 || argc > 5 || process_count < 1 || process_count > MOST_PROCESSES) {
        print_error(
            "usage: %s host|vulkan|opencl|cuda|LIST FIRST_SEED COUNT [PROCESSES, up to %d]\n",
            argv[0], MOST_PROCESSES);
        return EXIT_FAILURE;
    }
    mix = argv[1];
    first_seed = strtoull(argv[2], NULL, 10);
    seed_count = strtoull(argv[3], NULL, 10);
    progress =
        mmap(NULL, sizeof *progress, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (progress == MAP_FAILED || tn_plugin_register(reverser_plugin, NULL) != TN_OK)
        return EXIT_FAILURE;
    progress->next_group = first_seed / SEEDS_IN_GROUP;
    signal(SIGINT, interrupt);

    const struct CMUnitTest tests[] = {cmocka_unit_test(random_graphs_equal_the_reference)};
    int failed = cmocka_run_group_tests(tests, NULL, NULL);
    for (const worker *each = progress->workers; each < progress->workers + process_count; each++)
        if (each->current[0])
            print_error("stopped at %s\n", each->current);
    return failed;
}
