/* A parameter set, a graph and its plan, with assertions about their f32 tensors. */
#pragma once

#include "support/test.h"

#include <math.h>

/* A list as two arguments: the array and its length. */
#define LIST_OF(type, ...) (const type[]){__VA_ARGS__}, COUNT_OF(((const type[]){__VA_ARGS__}))

typedef struct session {
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *plan;
} session;

static inline session session_open(tn_context *context)
{
    tn_parameters *set = tn_parameters_new(context);
    return (session){set, tn_graph_new(set), NULL};
}

/* Frees the graph, which a plan must not need, and starts another on the same set. */
static inline void session_compile(session *s)
{
    tn_plan_free(s->plan);
    assert_ok(tn_compile(s->graph, NULL, &s->plan));
    tn_graph_free(s->graph);
    s->graph = tn_graph_new(s->set);
}

static inline void session_close(session *s)
{
    tn_plan_free(s->plan);
    tn_graph_free(s->graph);
    tn_parameters_free(s->set);
}

static inline tn_status run_and_wait(session *s)
{
    TN_TRY(tn_plan_run(s->plan));
    return tn_plan_wait(s->plan);
}

#define set_floats(s, name, ...)                                                                   \
    assert_ok(tn_plan_set((s)->plan, name, (const float[]){__VA_ARGS__},                           \
                          sizeof((const float[]){__VA_ARGS__})))

#define assert_near(actual, expected, tolerance)                                                   \
    check_near(actual, expected, tolerance, __FILE__, __LINE__)

static inline void check_near(double actual, double expected, double tolerance, const char *file,
                              int line)
{
    if (actual == expected || fabs(actual - expected) <= tolerance)
        return;
    print_error("%.10g is not within %g of %.10g\n", actual, tolerance, expected);
    fail_at(file, line);
}

#define assert_output(s, name, ...)                                                                \
    check_floats(s, name, true, LIST_OF(double, __VA_ARGS__), __FILE__, __LINE__)
#define assert_parameter(s, name, ...)                                                             \
    check_floats(s, name, false, LIST_OF(double, __VA_ARGS__), __FILE__, __LINE__)

static inline void check_floats(session *s, const char *name, bool is_output,
                                const double *expected, size_t count, const char *file, int line)
{
    float actual[64];
    assert_true(count <= COUNT_OF(actual));
    check_status(is_output ? tn_plan_get(s->plan, name, actual, count * sizeof *actual)
                           : tn_parameters_read(s->set, name, actual, count * sizeof *actual),
                 TN_OK, NULL, file, line);
    for (size_t i = 0; i < count; i++)
        check_near(actual[i], expected[i], 1e-5 * fabs(expected[i]), file, line);
}

/* Fixtures for a group of tests whose state is a context on the CPU. */
static inline int open_cpu(void **state)
{
    return tn_open("cpu", (tn_context **)state);
}

static inline int close_context(void **state)
{
    tn_close(*state);
    return 0;
}
