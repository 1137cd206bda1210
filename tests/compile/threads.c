/* Eight threads with a plan each give what one thread does. */
#include "compile/session.h"

#include <pthread.h>

enum { THREADS = 8, ROWS = 5, RUNS = 20 };

typedef struct worker {
    pthread_t thread;
    const tn_graph *graph;
    float scale;
    float result[ROWS * 10];
    tn_status status;
} worker;

static tn_status serve(worker *self, tn_plan **plan)
{
    float x[ROWS * 32];
    TN_TRY(tn_compile(self->graph, NULL, plan));
    for (int run = 1; run <= RUNS; run++) {
        for (size_t i = 0; i < COUNT_OF(x); i++)
            x[i] = sinf((float)(i * run) * self->scale);
        TN_TRY(tn_plan_set(*plan, "x", x, sizeof x));
        TN_TRY(tn_plan_run(*plan));
        TN_TRY(tn_plan_get(*plan, "y", self->result, sizeof self->result));
    }
    return TN_OK;
}

static void *work(void *argument)
{
    worker *self = argument;
    tn_plan *plan = NULL;
    self->status = serve(self, &plan);
    tn_plan_free(plan);
    return NULL;
}

static void threads_share_a_context_and_its_weights(void **state)
{
    session run = start_or_skip(*state);
    tn_node hidden = tn_gelu(tn_linear(f32_input(&run, "x", TN_SHAPE(ROWS, 32)), "l1", 64));
    tn_output(tn_softmax(tn_linear(hidden, "l2", 10), 1), "y");
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.graph = run.graph, .scale = (float)i + 1};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        worker alone = {.graph = run.graph, .scale = workers[i].scale};
        work(&alone);
        assert_ok(workers[i].status);
        assert_ok(alone.status);
        assert_memory_equal(workers[i].result, alone.result, sizeof alone.result);
    }
    finish(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(threads_share_a_context_and_its_weights, "cpu"),
        cmocka_unit_test_prestate(threads_share_a_context_and_its_weights, "sample:ops=matmul"),
        cmocka_unit_test_prestate(threads_share_a_context_and_its_weights, "vulkan"),
        cmocka_unit_test_prestate(threads_share_a_context_and_its_weights, "opencl"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
