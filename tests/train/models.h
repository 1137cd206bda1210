/* Small models, their data, and ways to compare how they train. */
#pragma once

#include "graph/session.h"
#include "support/command.h"

#include <limits.h>
#include <stdio.h>
#include <tenon/io.h>

enum { BATCH = 8, TOKENS = 4, WORDS = 11, WIDTH = 8, MOST_VALUES = 512 };

/* The logits [rows, WORDS] for the tokens [rows, TOKENS], from weights of `type`. */
typedef tn_node model_fn(tn_node tokens, tn_type type);

/* A residual block between an embedding and a head that share their weights. */
static inline tn_node language_model(tn_node tokens, tn_type type)
{
    tn_node x = tn_embedding(tokens, "words", type, WORDS, WIDTH);
    tn_node h = tn_linear(tn_layer_norm(x, "norm", 1e-5), "up", 2 * (int64_t)WIDTH);
    x = tn_add(x, tn_linear(tn_gelu_tanh(h), "down", WIDTH));
    tn_node table = tn_parameter(tn_node_graph(x), "words.weight");
    return tn_matmul(tn_reduce(x, TN_METHOD_MEAN, TN_SHAPE(1), false), tn_transpose(table, 0, 1));
}

static inline tn_node convolutional_model(tn_node tokens, tn_type type)
{
    tn_window_options window = {
        .size = sizeof window, .extent = {3}, .pad_before = {1}, .pad_after = {1}};
    tn_node x = tn_transpose(tn_embedding(tokens, "words", type, WORDS, WIDTH), 1, 2);
    x = tn_convolution(x, "first", WIDTH, &window, TN_LAYER_NO_BIAS);
    x = tn_silu(tn_batch_norm(x, "norm", 1e-5, 0.1));
    x = tn_add(x, tn_convolution(x, "second", WIDTH, &window, 0));
    return tn_linear(tn_reshape(x, TN_SHAPE(-1, (int64_t)WIDTH * TOKENS)), "head", WORDS);
}

typedef struct training {
    model_fn *model;
    tn_type autocast, type;
    const tn_optimizer *optimizer; /* NULL only computes the loss */
    int64_t rows;                  /* 0 for BATCH */
} training;

static const char *tested_device;
static tn_context *tested_context, *exact_context;

/* The tested device runs everything itself, but f64 goes to the CPU. Skips if it is missing. */
static inline session open_session(tn_type type)
{
    tn_context **context = type == TN_F64 ? &exact_context : &tested_context;
    if (!*context)
        *context = open_or_skip(type == TN_F64 ? "cpu" : tested_device, TN_OPEN_STRICT);
    return session_open(*context);
}

static inline int close_contexts(void **state)
{
    (void)state;
    tn_close(exact_context);
    tn_close(tested_context);
    return 0;
}

static inline tn_node add_loss(tn_graph *graph, const training *how)
{
    int64_t rows = how->rows ? how->rows : BATCH;
    tn_graph_set_training(graph, true);
    tn_graph_set_autocast(graph, how->autocast);
    tn_node logits =
        how->model(tn_input(graph, "tokens", TN_I32, TN_SHAPE(rows, TOKENS)), how->type);
    tn_node labels = tn_input(graph, "labels", TN_I32, TN_SHAPE(rows));
    tn_node loss = tn_mean(tn_softmax_crossentropy(logits, labels));
    tn_output(tn_cast(loss, TN_F32), "loss");
    return loss;
}

/* Replaces the session's plan. */
static inline void compile_training(session *s, const training *how)
{
    tn_node loss = add_loss(s->graph, how);
    if (how->optimizer)
        tn_minimize(loss, how->optimizer);
    session_compile(s);
}

static inline session open_training(const training *how)
{
    session s = open_session(how->type);
    compile_training(&s, how);
    return s;
}

/* Runs on the samples from number `first` on, and gives the loss. */
static inline double train_on(session *s, uint32_t first, uint32_t rows)
{
    int32_t tokens[BATCH][TOKENS], labels[BATCH];
    for (uint32_t row = 0; row < rows; row++) {
        for (uint32_t i = 0; i < TOKENS; i++)
            tokens[row][i] = (int32_t)((((first + row) * TOKENS + i) * 2654435761U >> 16) % WORDS);
        labels[row] = (tokens[row][0] + 1) % WORDS;
    }
    assert_ok(tn_plan_set(s->plan, "tokens", tokens, rows * sizeof *tokens));
    assert_ok(tn_plan_set(s->plan, "labels", labels, rows * sizeof *labels));
    assert_ok(tn_plan_run(s->plan));
    float loss;
    assert_ok(tn_plan_get(s->plan, "loss", &loss, sizeof loss));
    return loss;
}

/* Gives their count. */
static inline size_t read_values(const session *s, const char *name, double values[MOST_VALUES])
{
    tn_parameter_info info = {.size = sizeof info};
    double stored[MOST_VALUES];
    assert_ok(tn_parameters_find(s->set, name, &info));
    size_t count = (size_t)tn_shape_elements(info.shape);
    assert_true(count <= MOST_VALUES);
    assert_ok(tn_parameters_read(s->set, name, stored, info.bytes));
    tn_convert(values, TN_F64, stored, info.type, count);
    return count;
}

/* The largest, over the model's tensors, of the distance from the expected values over how far
 * those have moved from the start. */
static inline double drift(const session *actual, const session *expected, const session *start)
{
    double worst = 0, a[MOST_VALUES], b[MOST_VALUES], c[MOST_VALUES];
    tn_parameter_info info = {.size = sizeof info};
    for (size_t index = 0; tn_parameters_at(start->set, index, &info) == TN_OK; index++) {
        if (info.role == TN_ROLE_STATE)
            continue;
        read_values(actual, info.name, a);
        read_values(expected, info.name, b);
        double error = 0, movement = 0;
        for (size_t i = read_values(start, info.name, c); i-- > 0;) {
            error += pow(a[i] - b[i], 2);
            movement += pow(b[i] - c[i], 2);
        }
        assert_true(movement > 0 && isfinite(error));
        worst = fmax(worst, sqrt(error / movement));
    }
    return worst;
}

/* Both have the same tensors, with the same bits. */
static inline void assert_same_sets(const session *a, const session *b)
{
    double ours[MOST_VALUES], theirs[MOST_VALUES];
    tn_parameter_info info = {.size = sizeof info};
    assert_int_equal(tn_parameters_count(a->set), tn_parameters_count(b->set));
    for (size_t index = 0; tn_parameters_at(a->set, index, &info) == TN_OK; index++) {
        read_values(a, info.name, ours);
        assert_memory_equal(ours, theirs, read_values(b, info.name, theirs) * sizeof *theirs);
    }
}

static inline tn_optimizer_state state_of(const session *s)
{
    tn_optimizer_state state = {.size = sizeof state};
    assert_ok(tn_parameters_get_optimizer_state(s->set, NULL, &state));
    return state;
}

static inline const char *checkpoint_path(void)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/checkpoint", scratch_folder());
    return path;
}

static inline void copy_through_checkpoint(const session *from, session *to)
{
    assert_ok(tn_checkpoint_save(from->set, checkpoint_path(), NULL));
    assert_ok(tn_checkpoint_load(to->set, checkpoint_path(), NULL));
}

/* Makes each run a step on the weight "w", which starts as (1, 1), with the input "g" as its
 * gradient. */
static inline session open_given_gradient(const tn_optimizer *optimizer)
{
    session s = open_session(TN_F32);
    tn_node w = tn_weight(s.graph, "w", TN_F32, TN_SHAPE(2), TN_UNIFORM, 1, 0);
    tn_minimize(tn_multiply(w, tn_input(s.graph, "g", TN_F32, TN_SHAPE(2))), optimizer);
    session_compile(&s);
    return s;
}

static inline void step_with(session *s, float first, float second)
{
    set_floats(s, "g", first, second);
    assert_ok(tn_plan_run(s->plan));
}

/* The program's argument names the device. */
#define RUN_ON_DEVICE(tests, argc, argv)                                                           \
    (tested_device = (argc) > 1 ? (argv)[1] : "cpu",                                               \
     cmocka_run_group_tests(tests, NULL, close_contexts))
