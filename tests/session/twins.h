/* A session, beside a twin that compiles a plan of its own on `reference` for every run. Both have
 * the input "ids", i32 [n], and an f32 output "y". */
#pragma once

#include "support/close.h"

enum { WORDS = 50, WIDTH = 32, LONGEST = 300 };

typedef void model_fn(tn_node ids);

typedef struct twins {
    model_fn *model;
    tn_context *context, *reference;
    tn_parameters *set, *reference_set;
    tn_session *session;
    int builds;
} twins;

static inline tn_status build_model(void *user, tn_session *session, tn_graph *graph)
{
    (void)graph;
    twins *self = user;
    self->builds++;
    self->model(tn_session_input_node(session, "ids"));
    return TN_OK;
}

static inline void open_twins(twins *self, const char *devices, model_fn *model,
                              uint32_t plan_limit)
{
    *self = (twins){model, open_or_skip(devices, 0), .reference = open_or_skip("reference", 0)};
    self->set = tn_parameters_new(self->context);
    self->reference_set = tn_parameters_new(self->reference);
    tn_session_options options = {.size = sizeof options, .plan_limit = plan_limit};
    assert_ok(tn_session_new(self->set, build_model, self, &options, &self->session));
}

static inline void close_twins(twins *self)
{
    tn_session_free(self->session);
    tn_parameters_free(self->set);
    tn_parameters_free(self->reference_set);
    tn_close(self->context);
    tn_close(self->reference);
}

/* Valid until the next call. */
static inline const int32_t *ids_for(int64_t length)
{
    static int32_t ids[1 << 14];
    for (int64_t i = 0; i < length; i++)
        ids[i] = (int32_t)((i * 7 + length) % WORDS);
    return ids;
}

static inline tn_status run_length(tn_session *session, int64_t length)
{
    TN_TRY(tn_session_set(session, "ids", TN_I32, TN_SHAPE(length), ids_for(length)));
    return tn_session_run(session);
}

/* Runs the twin, and holds the session's latest output against its. */
static inline void assert_like_twin(twins *self, int64_t length)
{
    tn_graph *graph = tn_graph_new(self->reference_set);
    self->model(tn_input(graph, "ids", TN_I32, TN_SHAPE(length)));
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_set(plan, "ids", ids_for(length), length * sizeof(int32_t)));
    assert_ok(tn_plan_run(plan));
    tn_port_info ours = {.size = sizeof ours}, theirs = ours;
    assert_ok(tn_session_output(self->session, "y", &ours));
    assert_ok(tn_plan_output(plan, 0, &theirs));
    assert_true(tn_shape_equal(ours.shape, theirs.shape));
    float *actual = malloc(ours.bytes), *expected = malloc(ours.bytes);
    assert_ok(tn_session_get(self->session, "y", actual, ours.bytes));
    assert_ok(tn_plan_get(plan, "y", expected, ours.bytes));
    assert_close(actual, expected, ours.bytes / sizeof(float), 1e-4);
    free(actual);
    free(expected);
    tn_plan_free(plan);
    tn_graph_free(graph);
}

static inline void run_twins(twins *self, int64_t length)
{
    assert_ok(run_length(self->session, length));
    assert_like_twin(self, length);
}

static inline tn_session_info info_of(const tn_session *session)
{
    tn_session_info info = {.size = sizeof info};
    assert_ok(tn_session_get_info(session, &info));
    return info;
}

/* Has set-up results that depend on the length, others that do not, and a constant of each kind. */
static inline tn_node encode(tn_node ids)
{
    tn_graph *graph = tn_node_graph(ids);
    int64_t length = tn_node_shape(ids).sizes[0];
    tn_node positions = tn_range(graph, TN_I32, length, 0, 1);
    tn_node cycled = tn_minimum(positions, tn_scalar(positions, LONGEST - 1));
    tn_node x = tn_add(tn_embedding(ids, "words", TN_F32, WORDS, WIDTH),
                       tn_embedding(cycled, "positions", TN_F32, LONGEST, WIDTH));
    float fixed[WIDTH], varying[WIDTH];
    for (int i = 0; i < WIDTH; i++) {
        fixed[i] = 1 + (float)i / WIDTH;
        varying[i] = (float)(i % (length + 1)) / 8;
    }
    x = tn_multiply(x, tn_constant(graph, TN_F32, TN_SHAPE(WIDTH), fixed));
    x = tn_add(x, tn_constant(graph, TN_F32, TN_SHAPE(WIDTH), varying));
    return tn_batch_norm(tn_linear(x, "mix", WIDTH), "norm", 1e-5, 0.1);
}

static inline void encoder(tn_node ids)
{
    tn_output(tn_softmax(encode(ids), 1), "y");
}
