/* Fails each call of a plugin, and each of Tenon's allocations, in turn, while a small network is
 * opened, compiled, trained, saved and loaded. Each time the caller must get a status or the right
 * result, nothing may leak, and the context must work afterwards or say that its device is lost. */
#include "allocator.h"
#include "support/test.h"

#include <math.h>
#include <stdio.h>
#include <tenon/io.h>
#include <unistd.h>

enum { BATCH = 4, SIDE = 6, CLASSES = 3, STEPS = 3 };

/* Some ops fall back, so that tensors cross between the devices. */
#define SPLIT_DEVICE "faulty:wrap=reference:refuse=pool+norm"
#define LAST_DEVICE "cpu:threads=1"

typedef struct session {
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *training, *evaluation;
    tn_slot *slot;
} session;

static char checkpoint[] = "/tmp/tenon-faults-XXXXXX";
static float right_loss;
static bool plugin_has_failed;

static void notice_failure(void *user, tn_log_level level, const char *message)
{
    (void)user;
    if (level == TN_LOG_WARNING && strstr(message, "faulty"))
        fail_msg("%s", message);
    plugin_has_failed |= strstr(message, "faulty: call") != NULL;
}

static tn_status compile(session *s, bool trains, tn_plan **plan)
{
    tn_graph_free(s->graph);
    s->graph = tn_graph_new(s->set);
    tn_graph_set_training(s->graph, trains);
    tn_window_options window = tn_square_window(3, 1, 1), pooling = tn_square_window(2, 2, 0);
    tn_node x = tn_input(s->graph, "x", TN_F32, TN_SHAPE(BATCH, 1, SIDE, SIDE));
    tn_node labels = tn_range(s->graph, TN_I32, BATCH, 0, 1);
    x = tn_batch_norm(tn_convolution(x, "c", 2, &window, TN_LAYER_NO_BIAS), "n", 1e-5, 0.1);
    x = tn_reshape(tn_pool(tn_relu(x), TN_METHOD_MAX, &pooling), TN_SHAPE(BATCH, -1));
    x = tn_linear(tn_dropout(x, 0.25), "l", CLASSES);
    tn_node loss = tn_mean(tn_softmax_crossentropy(x, tn_mod(labels, tn_scalar(labels, CLASSES))));
    tn_output(loss, "loss");
    tn_optimizer adam = tn_adam(0.05);
    if (trains)
        tn_minimize(loss, &adam);
    return tn_compile(s->graph, NULL, plan);
}

static void draw_pixels(float *pixels, int step)
{
    for (int i = 0; i < BATCH * SIDE * SIDE; i++)
        pixels[i] = sinf((float)(i * i + step));
}

static tn_status train(session *s)
{
    TN_TRY(tn_slot_new(s->training, "x", &s->slot));
    for (int step = 0; step < STEPS; step++) {
        void *pixels;
        TN_TRY(tn_slot_acquire(s->slot, &pixels));
        draw_pixels(pixels, step);
        TN_TRY(tn_slot_submit(s->slot));
        TN_TRY(tn_plan_run(s->training));
    }
    return tn_plan_wait(s->training);
}

static tn_status go_through(session *s, float *loss)
{
    float pixels[BATCH * SIDE * SIDE];
    draw_pixels(pixels, STEPS);
    TN_TRY(compile(s, true, &s->training));
    TN_TRY(train(s));
    TN_TRY(tn_checkpoint_save(s->set, checkpoint, NULL));
    TN_TRY(tn_plan_run(s->training));
    TN_TRY(tn_checkpoint_load(s->set, checkpoint, NULL));
    TN_TRY(compile(s, false, &s->evaluation));
    TN_TRY(tn_plan_set(s->evaluation, "x", pixels, sizeof pixels));
    TN_TRY(tn_plan_run(s->evaluation));
    return tn_plan_get(s->evaluation, "loss", loss, sizeof *loss);
}

/* A failure has a reason, and a success has the right result. */
static tn_status run_session(tn_context *context)
{
    session s = {.set = tn_parameters_new(context)};
    float loss = NAN;
    tn_status status = s.set ? go_through(&s, &loss) : tn_fail(TN_OUT_OF_MEMORY, "no set");
    if (status != TN_OK)
        assert_true(strlen(tn_last_error()) > 0);
    else if (right_loss == 0)
        right_loss = loss;
    else
        assert_true(fabsf(loss - right_loss) < 1e-5F);
    tn_slot_free(s.slot);
    tn_plan_free(s.evaluation);
    tn_plan_free(s.training);
    tn_graph_free(s.graph);
    tn_parameters_free(s.set);
    return status;
}

/* A failure met while something was being freed has nobody to go to but the next call that waits.
 */
static void expect_to_work(tn_context *context)
{
    for (size_t i = 0; i < tn_context_device_count(context); i++) {
        tn_device_synchronize(tn_context_device(context, i));
        assert_ok(tn_device_synchronize(tn_context_device(context, i)));
    }
    assert_ok(run_session(context));
}

static char current[128];

static void fail_each_call(const char *option)
{
    long number = 0, reported = 0;
    do {
        tn_context *context;
        snprintf(current, sizeof current, SPLIT_DEVICE ":late=1:%s=%ld," LAST_DEVICE, option,
                 ++number);
        plugin_has_failed = false;
        assert_ok(tn_open(current, &context));
        tn_status status = run_session(context);
        reported += status != TN_OK;
        assert_true(plugin_has_failed || status == TN_OK);
        if (plugin_has_failed && strcmp(option, "lose") == 0) {
            assert_true(status == TN_OK || status == TN_DEVICE_LOST);
            assert_fails(run_session(context), TN_DEVICE_LOST, "lost");
        } else if (plugin_has_failed) {
            assert_true(status != TN_UNSUPPORTED && status != TN_BAD_ARGUMENT);
            expect_to_work(context);
        }
        tn_close(context);
        assert_int_equal(live_allocations(), 0);
    } while (plugin_has_failed);
    print_message("%ld of %ld faults were reported\n", reported, number - 1);
    assert_true(reported > 50 && reported > number * 9 / 10);
}

static void fail_each_allocation(const char *devices)
{
    long number = 0;
    for (bool failed = true; failed;) {
        tn_context *context = NULL;
        snprintf(current, sizeof current, "allocation %ld on %s", ++number, devices);
        fail_allocation(number);
        tn_status status = tn_open(devices, &context);
        if (status == TN_OK)
            status = run_session(context);
        failed = allocation_has_failed();
        fail_allocation(0);
        if (status != TN_OK)
            assert_fails(status, TN_OUT_OF_MEMORY, NULL);
        if (context)
            expect_to_work(context);
        tn_close(context);
        assert_int_equal(live_allocations(), 0);
    }
    print_message("%ld allocations were failed\n", number - 1);
    assert_true(number > 50);
}

static void each_plugin_call_fails(void **state)
{
    (void)state;
    fail_each_call("fail");
}

static void the_device_is_lost_at_each_call(void **state)
{
    (void)state;
    fail_each_call("lose");
}

static void each_allocation_fails_on_the_cpu(void **state)
{
    (void)state;
    fail_each_allocation(LAST_DEVICE);
}

static void each_allocation_fails_with_fallback(void **state)
{
    (void)state;
    fail_each_allocation(SPLIT_DEVICE ":late=1," LAST_DEVICE);
}

/* One clean session gives the right result, and loads the plugins, which stay for ever. */
static int set_up(void **state)
{
    (void)state;
    tn_context *context;
    close(mkstemp(checkpoint));
    tn_set_log(notice_failure, NULL);
    assert_ok(tn_open(SPLIT_DEVICE "," LAST_DEVICE, &context));
    assert_ok(run_session(context));
    tn_close(context);
    watch_allocations();
    return 0;
}

static int say_where(void **state)
{
    (void)state;
    print_message("last tried: %s\n", current);
    return 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(each_plugin_call_fails, say_where),
        cmocka_unit_test_teardown(the_device_is_lost_at_each_call, say_where),
        cmocka_unit_test_teardown(each_allocation_fails_on_the_cpu, say_where),
        cmocka_unit_test_teardown(each_allocation_fails_with_fallback, say_where),
    };
    int failed = cmocka_run_group_tests(tests, set_up, NULL);
    unlink(checkpoint);
    return failed;
}
