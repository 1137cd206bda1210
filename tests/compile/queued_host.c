/* A device that computes on host memory, but only once something waits for it. Its operands must
 * stay as they are until then, although no transfer stands between it and the others. */
#include "compile/session.h"

enum { MOST_QUEUED = 64, SIDE = 6 };

typedef struct job {
    tn_launch launch;
    tn_binding inputs[TN_MAX_OPERANDS], outputs[TN_MAX_OPERANDS];
} job;

static struct {
    const tn_plugin *reference;
    tn_kernel product; /* the reference's */
    job jobs[MOST_QUEUED];
    size_t queued;
} late;

static tn_status enqueue(void *device, const tn_launch *launch)
{
    (void)device;
    assert_true(late.queued < MOST_QUEUED);
    job *kept = &late.jobs[late.queued++];
    kept->launch = *launch;
    kept->launch.inputs =
        memcpy(kept->inputs, launch->inputs, launch->op->input_count * sizeof(tn_binding));
    kept->launch.outputs =
        memcpy(kept->outputs, launch->outputs, launch->op->output_count * sizeof(tn_binding));
    return TN_OK;
}

static tn_status synchronize(void *device)
{
    for (size_t i = 0; i < late.queued; i++)
        assert_ok(late.product.launch(device, &late.jobs[i].launch));
    late.queued = 0;
    return TN_OK;
}

static tn_status prepare(void *device, const tn_op *op, tn_kernel *kernel)
{
    if (kernel)
        kernel->launch = enqueue;
    return late.reference->ops->matmul(device, op, &late.product);
}

static const tn_plugin *late_plugin(const tn_host *host)
{
    (void)host;
    static const tn_op_table ops = {.size = sizeof ops, .matmul = prepare};
    static tn_device_table device;
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "late", &device, .ops = &ops};
    device = *late.reference->device;
    device.synchronize = synchronize;
    return &plugin;
}

/* A chain that goes to and fro between the devices, and ends in a product of the input and the
 * weight, which is still queued when a run returns. */
static session start_chain(const char *devices)
{
    session run = start(devices);
    tn_node x = f32_input(&run, "x", TN_SHAPE(SIDE, SIDE)), y = x;
    tn_node w = tn_weight(run.graph, "w", TN_F32, TN_SHAPE(SIDE, SIDE), TN_UNIFORM, 0, 1);
    for (int i = 0; i < 4; i++)
        y = tn_softmax(tn_matmul(y, x), 1);
    tn_output(tn_matmul(tn_matmul(tn_matmul(y, y), w), x), "y");
    compile(&run, 0);
    set_inputs(run.plan, 1);
    return run;
}

static void change_the_input(session *run)
{
    set_inputs(run->plan, 2);
}

static void change_the_weight(session *run)
{
    const float weights[SIDE * SIDE] = {1, 2, 3};
    assert_ok(tn_parameters_write(run->set, "w", weights, sizeof weights));
}

static void results_are_those_of_one_device(void **state)
{
    (void)state;
    static builder *const changes[] = {change_the_input, change_the_weight};
    session runs[] = {start_chain("late,cpu"), start_chain("cpu")};
    assert_int_equal(count_steps(runs[0].plan, "matmul", "cpu:0", ""), 0);
    for (size_t turn = 0; turn <= COUNT_OF(changes); turn++) {
        for (size_t i = 0; i < COUNT_OF(runs); i++) {
            assert_ok(tn_plan_run(runs[i].plan));
            assert_true(i > 0 || late.queued > 0);
            if (turn < COUNT_OF(changes))
                changes[turn](&runs[i]);
        }
        assert_same_outputs(runs[0].plan, runs[1].plan);
    }
    finish(&runs[0]);
    finish(&runs[1]);
}

int main(void)
{
    void *handle;
    tn_context *reference = open_list("reference", 0);
    late.reference = tn_device_get_plugin(tn_context_device(reference, 0), &handle);
    tn_close(reference);
    assert_ok(tn_plugin_register(late_plugin, NULL));
    const struct CMUnitTest tests[] = {cmocka_unit_test(results_are_those_of_one_device)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
