/* Threads share one model and its weights, with a session each. tools/test also runs this under
 * ThreadSanitizer. */
#include "onnx/draft.h"

#include <pthread.h>
#include <stdio.h>

enum { THREADS = 6, RUNS = 8, WIDTH = 96, LONGEST = 40 };

/* Weights that are packed, derived and set up, and a second stage. */
static const char model_text[] =
    "opset 13; input x f32[n,96]; tensor w f32[96,96]; tensor v f32[96,96]; tensor b f32[96];"
    "tensor zero f32[] 0; MatMul x w -> h; Exp b -> e; Mul h e -> m; Add v w -> u; MatMul m u -> z;"
    "ReduceSum z -> sum keepdims=0; ReduceMax x -> top axes=[1] keepdims=0; Greater top zero -> c;"
    "Compress z c -> kept axis=0; Softmax kept -> p; ReduceMax p -> best keepdims=0;"
    "Add best sum -> y; output y f32[]";

typedef struct worker {
    pthread_t thread;
    const tn_onnx *model;
    pthread_barrier_t *start; /* NULL for one that works alone */
    int number;
    tn_status status;
    char reason[256];
    float results[RUNS];
} worker;

static tn_status run_lengths(worker *self, tn_session *running)
{
    float x[LONGEST * WIDTH];
    for (int i = 0; i < LONGEST * WIDTH; i++)
        x[i] = i / WIDTH % 3 == 1 ? -1 : (float)((i * (self->number + 2)) % 17) / 17;
    for (int run = 0; run < RUNS; run++) {
        int64_t length = 1 + (self->number * 5 + run % 5 * 9) % LONGEST;
        TN_TRY(tn_session_set(running, "x", TN_F32, TN_SHAPE(length, WIDTH), x));
        TN_TRY(tn_session_run(running));
        TN_TRY(tn_session_get(running, "y", &self->results[run], sizeof(float)));
    }
    return TN_OK;
}

static void *work(void *argument)
{
    worker *self = argument;
    if (self->start)
        pthread_barrier_wait(self->start);
    tn_onnx_session_options options = {.size = sizeof options, .most_plans = 6};
    tn_session *running;
    self->status = tn_onnx_session(self->model, &options, &running);
    if (self->status == TN_OK)
        self->status = run_lengths(self, running);
    snprintf(self->reason, sizeof self->reason, "%s", tn_last_error());
    tn_session_free(running);
    return NULL;
}

static void threads_get_what_they_would_alone(void **state)
{
    tn_context *context = open_or_skip(*state, 0);
    session shared;
    assert_ok(session_open(&shared, context, model_text));
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.model = shared.model, .start = &start, .number = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(tn_fail(workers[i].status, "%s", workers[i].reason));
        worker alone = {.model = shared.model, .number = i};
        work(&alone);
        assert_ok(alone.status);
        assert_memory_equal(workers[i].results, alone.results, sizeof alone.results);
    }
    pthread_barrier_destroy(&start);
    session_close(&shared);
    tn_close(context);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(threads_get_what_they_would_alone, argc > 1 ? argv[1] : "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
