/* Threads share one model and its weights, with a session, a decoder or an export each. tools/test
 * also runs this under ThreadSanitizer. */
#include "onnx/draft.h"
#include "onnx/tiny_decoder.h"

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
    const session *shared;
    tn_status (*job)(struct worker *self);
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

static tn_status run_session(worker *self)
{
    tn_onnx_session_options options = {.size = sizeof options, .plan_limit = 6};
    tn_session *running;
    TN_TRY(tn_onnx_session(self->shared->model, &options, &running));
    tn_status status = run_lengths(self, running);
    tn_session_free(running);
    return status;
}

static tn_status generate(worker *self)
{
    tn_decoder *decoder;
    TN_TRY(tn_onnx_decoder(self->shared->model, NULL, &decoder));
    const tn_sampling sampling = {sizeof sampling, .temperature = 3, .seed = self->number};
    tn_status status = tn_decoder_set_sampling(decoder, &sampling);
    int32_t tokens[] = {1, 0, 1};
    status = status ? status : tn_decoder_append(decoder, 0, tokens, 1 + self->number % 3);
    for (int run = 0; run < RUNS && status == TN_OK; run++) {
        float logits[2];
        status = tn_decoder_logits(decoder, logits, 2);
        status = status ? status : tn_decoder_next(decoder, 1, tokens);
        self->results[run] = status ? 0 : logits[0] + (float)tokens[0];
    }
    tn_decoder_free(decoder);
    return status;
}

/* Its result is a checksum of the file. */
static tn_status export_layer(worker *self)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/%d.onnx", scratch_folder(), self->number);
    tn_graph *graph = tn_graph_new(self->shared->set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(1 + self->number, WIDTH));
    tn_output(tn_relu(tn_linear(x, "layer", 8)), "y");
    tn_plan *plan = NULL;
    tn_status status = tn_compile(graph, NULL, &plan);
    status = status ? status : tn_onnx_export(graph, path, 0);
    tn_plan_free(plan);
    tn_graph_free(graph);
    FILE *file = status ? NULL : fopen(path, "rb");
    for (int byte, at = 0; file && (byte = fgetc(file)) != EOF; at++)
        self->results[at % RUNS] += (float)byte;
    if (file)
        fclose(file);
    return status;
}

static void *work(void *argument)
{
    worker *self = argument;
    if (self->start)
        pthread_barrier_wait(self->start);
    self->status = self->job(self);
    snprintf(self->reason, sizeof self->reason, "%s", tn_last_error());
    return NULL;
}

static void assert_as_alone(const char *devices, const char *text, tn_status (*job)(worker *self))
{
    tn_context *context = open_or_skip(devices, 0);
    session shared;
    assert_ok(session_open(&shared, context, text));
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, THREADS);
    worker workers[THREADS];
    for (int i = 0; i < THREADS; i++) {
        workers[i] = (worker){.shared = &shared, .job = job, .start = &start, .number = i};
        assert_int_equal(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(workers[i].thread, NULL);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(tn_fail(workers[i].status, "%s", workers[i].reason));
        worker alone = {.shared = &shared, .job = job, .number = i};
        work(&alone);
        assert_ok(alone.status);
        assert_true(alone.results[0] != 0);
        assert_memory_equal(workers[i].results, alone.results, sizeof alone.results);
    }
    pthread_barrier_destroy(&start);
    session_close(&shared);
    tn_close(context);
}

static void threads_get_what_they_would_alone(void **state)
{
    assert_as_alone(*state, model_text, run_session);
    assert_as_alone(*state, decoder_model, generate);
    assert_as_alone(*state, model_text, export_layer);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(threads_get_what_they_would_alone, argc > 1 ? argv[1] : "cpu"),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
