/* `tenon train` and an application under mpirun, over this machine's loopback interface. */
#include "support/files.h"

/* Open MPI never frees some of its memory. `timeout` turns a hang into a failure. Version 5 refuses
 * the loopback interface for its launcher as a flag, and ignores the variable. */
#define MPIRUN                                                                                     \
    "LSAN_OPTIONS=detect_leaks=0 OMPI_MCA_oob_tcp_if_include=lo timeout 200 mpirun "               \
    "--oversubscribe --allow-run-as-root --mca pml ob1 --mca btl self,tcp "                        \
    "--mca btl_tcp_if_include lo --mca mpi_yield_when_idle 1 "

/* Two ranks with a command each. The mpirun of Open MPI 5.0.7 crashes on its own form, `A : B`. */
#define TWO_RANKS(first, second)                                                                   \
    MPIRUN "-n 2 sh -c 'test $OMPI_COMM_WORLD_RANK = 0 && exec " first "; " second "' "

/* 102 images in batches of 25 do not divide among two or three ranks, and the last batch of two
 * leaves a third rank without any. */
#define MLP "tenon train mlp --data images --batch 25 --json --device cpu "
#define LENET "tenon train lenet --data images --batch 25 --json --device cpu "
#define NNUE "tenon train nnue --data positions --batch 333 --width 32 --json --device cpu "
#define GPT                                                                                        \
    "tenon train gpt --data positions --layers 1 --width 16 --tokens 100 --batch 70 --accumulate " \
    "2 --json --device cpu "

enum { TIMED_OUT = 124 };

static int make_data(void **state)
{
    int status = enter_scratch_folder(state) || shell("mkdir images").status;
    put_images("images/train", 102);
    put_images("images/t10k", 501);
    put_positions("positions", 1000);
    return status;
}

typedef struct results {
    double loss, accuracy, test_loss;
} results;

/* Standard output is one JSON value only if one rank prints. */
static results results_of(outcome result, int ranks)
{
    assert_exits(result, 0);
    assert_int_equal(number_field(result.json, "ranks"), ranks);
    return (results){number_field(result.json, "loss"),
                     json_number_value(json_object_get(result.json, "test_accuracy")),
                     json_number_value(json_object_get(result.json, "test_loss"))};
}

static results train_alone(const char *command)
{
    assert_exits(shell("%s --steps 0 --save-weights start", command), 0);
    return results_of(shell("%s --epochs 2 --save alone", command), 1);
}

static void assert_follows(results actual, results alone)
{
    assert_true(fabs(actual.loss / alone.loss - 1) < 1e-4);
    assert_true(fabs(actual.accuracy - alone.accuracy) < 0.003);
    assert_true(fabs(actual.test_loss - alone.test_loss) < 1e-3);
    assert_true(relative_drift("together", "alone", "start") < 1e-3);
}

static void ranks_follow_one_process(void **state)
{
    (void)state;
    static const struct {
        const char *command;
        int ranks;
    } cases[] = {{MLP, 2}, {MLP, 3}, {LENET, 3}, {NNUE, 2}, {GPT, 3}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        results alone = train_alone(cases[i].command);
        outcome result =
            shell(MPIRUN "-n %d %s --epochs 2 --save together", cases[i].ranks, cases[i].command);
        assert_follows(results_of(result, cases[i].ranks), alone);
    }
}

static void a_rank_on_vulkan_with_another_seed_follows_rank_0(void **state)
{
    (void)state;
    tn_close(open_or_skip("vulkan", 0));
    results alone = train_alone(NNUE);
    outcome result =
        shell(TWO_RANKS(NNUE "--epochs 2 --save together",
                        "tenon train nnue --data positions --device vulkan --strict --seed 5"));
    assert_follows(results_of(result, 2), alone);
}

static void a_checkpoint_resumes_under_another_number_of_ranks(void **state)
{
    (void)state;
    results alone = train_alone(NNUE);
    assert_exits(shell(MPIRUN "-n 3 " NNUE "--steps 3 --save together"), 0);
    outcome result = shell(MPIRUN "-n 2 " NNUE "--epochs 2 --resume together --save together");
    assert_follows(results_of(result, 2), alone);
}

static void assert_job_fails(outcome result, const char *reason)
{
    assert_int_not_equal(result.status, 0);
    assert_int_not_equal(result.status, TIMED_OUT);
    assert_contains(result.err, reason);
}

static void a_rank_that_cannot_start_ends_the_job(void **state)
{
    (void)state;
    assert_job_fails(shell(TWO_RANKS(MLP, "tenon train mlp --device absent")), "rank 1: ");
    assert_job_fails(shell(TWO_RANKS(MLP, MLP "--data absent")), "rank 1: absent");
    assert_job_fails(shell(TWO_RANKS(MLP, LENET)), "the ranks differ");
}

static void ranks_with_other_data_of_one_size_are_refused(void **state)
{
    (void)state;
    assert_exits(
        shell("cp -r images altered && cp positions moved && "
              "printf x | dd of=altered/train-images-idx3-ubyte bs=1 seek=5000 conv=notrunc && "
              "printf x | dd of=moved bs=1 seek=16024 conv=notrunc"),
        0);
    assert_job_fails(shell(TWO_RANKS(MLP, MLP "--data altered")), "other samples than on rank 0");
    assert_job_fails(shell(TWO_RANKS(NNUE, NNUE "--data moved")), "other samples than on rank 0");
}

/* Sends a signal to rank 1 once a checkpoint exists. */
static outcome signal_a_rank(const char *name)
{
    const char *job = TWO_RANKS("$train", "echo $$ >pid; exec $train");
    return shell("rm -f saved; export train='" NNUE
                 "--epochs 1000000 --save saved --save-every 2'\n"
                 "%s &\n"
                 "until test -e saved; do kill -0 $! || exit 0; sleep 0.02; done\n"
                 "kill -%s $(cat pid); wait $!",
                 job, name);
}

static void a_rank_that_dies_leaves_a_whole_checkpoint(void **state)
{
    (void)state;
    assert_job_fails(signal_a_rank("KILL"), "rank 1");
    assert_exits(shell(NNUE "--resume saved --steps 1"), 0);
}

static void an_interrupted_rank_makes_rank_0_save(void **state)
{
    (void)state;
    outcome result = signal_a_rank("INT");
    assert_job_fails(result, "interrupted");
    double steps = number_field(result.json, "steps");
    result = assert_exits(shell(NNUE "--resume saved --steps 0"), 0);
    assert_int_equal(number_field(result.json, "total_steps"), steps);
}

static void bench_times_a_step_of_all_ranks(void **state)
{
    (void)state;
    outcome result = shell(MPIRUN "-n 2 tenon bench convnet --device cpu --batch 5 --seconds 0.01 "
                                  "--json --explain");
    const json_t *entry =
        json_array_get(json_object_get(assert_exits(result, 0).json, "results"), 0);
    assert_int_equal(number_field(entry, "ranks"), 2);
    assert_int_equal(number_field(entry, "batch"), 5);
    assert_true(number_field(entry, "median_ms") > 0);

    /* The last layers' gradients are on their way before the first layer's is computed. */
    const char *start = strstr(result.err, "start all-reduce");
    assert_non_null(start);
    const char *first_layer = strstr(start, "conv_backprop_weights: c1");
    assert_non_null(first_layer);
    assert_true(first_layer < strstr(start, "finish all-reduce"));
    assert_job_fails(shell(MPIRUN "-n 2 tenon bench gemm --device cpu"), "workloads that train");
}

static void without_mpirun_no_mpi_is_loaded(void **state)
{
    (void)state;
    outcome result = assert_exits(shell("LD_DEBUG=files " MLP "--steps 1"), 0);
    assert_contains(result.err, "libtenon");
    assert_null(strstr(result.err, "libmpi"));
}

static void an_application_trains_on_its_communicator(void **state)
{
    (void)state;
    outcome result = shell(MPIRUN "-n 3 '" TENON_EXAMPLE_FOLDER "/example-parallel' cpu");
    assert_string_equal(assert_exits(result, 0).out, "y = 2.000 x + 1.000\n");
}

static void a_loss_without_weights_is_refused(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell(MPIRUN "-n 1 '" FROZEN "'"), 0).out, "no weight");
}

/* The gradient in run i is i on rank 0, and i + 10 on rank 1. */
static void accumulation_exchanges_once_for_each_step(void **state)
{
    (void)state;
    assert_string_equal(assert_exits(shell(MPIRUN "-n 2 '" ACCUMULATE "'"), 0).out,
                        "0 0 5\n0 0 6\n-6 1 7\n-6 1 8\n-6 1 4\n-15 2 5\n");
}

static void calls_of_two_groups_take_turns(void **state)
{
    (void)state;
    assert_string_equal(assert_exits(shell(MPIRUN "-n 2 '" SERIALIZED "'"), 0).out,
                        "6, 0 overlaps\n6, 0 overlaps\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ranks_follow_one_process),
        cmocka_unit_test(a_rank_on_vulkan_with_another_seed_follows_rank_0),
        cmocka_unit_test(a_checkpoint_resumes_under_another_number_of_ranks),
        cmocka_unit_test(a_rank_that_cannot_start_ends_the_job),
        cmocka_unit_test(ranks_with_other_data_of_one_size_are_refused),
        cmocka_unit_test(a_rank_that_dies_leaves_a_whole_checkpoint),
        cmocka_unit_test(an_interrupted_rank_makes_rank_0_save),
        cmocka_unit_test(bench_times_a_step_of_all_ranks),
        cmocka_unit_test(without_mpirun_no_mpi_is_loaded),
        cmocka_unit_test(an_application_trains_on_its_communicator),
        cmocka_unit_test(calls_of_two_groups_take_turns),
        cmocka_unit_test(a_loss_without_weights_is_refused),
        cmocka_unit_test(accumulation_exchanges_once_for_each_step),
    };
    return cmocka_run_group_tests(tests, make_data, NULL);
}
