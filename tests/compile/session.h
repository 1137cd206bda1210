/* A context, a parameter set, a graph and its plan, made and freed together. */
#pragma once

#include "device/open_sample.h"

#include <math.h>

typedef struct session {
    tn_context *context;
    tn_parameters *set;
    tn_graph *graph;
    tn_plan *plan;
} session;

static inline session start_in(tn_context *context)
{
    session made = {.context = context, .set = tn_parameters_new(context)};
    made.graph = tn_graph_new(made.set);
    return made;
}

static inline session start(const char *devices)
{
    return start_in(open_list(devices, 0));
}

static inline session start_or_skip(const char *devices)
{
    return strstr(devices, "sample") ? start(devices) : start_in(open_or_skip(devices, 0));
}

static inline void compile(session *self, uint32_t flags)
{
    tn_plan_options options = {.size = sizeof options, .flags = flags};
    assert_ok(tn_compile(self->graph, &options, &self->plan));
}

static inline void finish(session *self)
{
    tn_plan_free(self->plan);
    tn_graph_free(self->graph);
    tn_parameters_free(self->set);
    tn_close(self->context);
}

static inline tn_node f32_input(session *self, const char *name, tn_shape shape)
{
    return tn_input(self->graph, name, TN_F32, shape);
}

static inline tn_node f32_parameter(session *self, const char *name, tn_shape shape,
                                    const float *values)
{
    assert_ok(tn_parameters_add(self->set, name, TN_ROLE_WEIGHT, TN_F32, shape, values));
    return tn_parameter(self->graph, name);
}

/* Floats from -1 to 1, and i32 labels below 10. */
static inline void set_inputs(tn_plan *plan, unsigned seed)
{
    tn_port_info input = {.size = sizeof input};
    for (size_t i = 0; tn_plan_input(plan, i, &input) == TN_OK; i++) {
        union {
            float real;
            int32_t label;
        } *values = malloc(input.bytes);
        assert_non_null(values);
        for (size_t k = 0; k < input.bytes / sizeof *values; k++) {
            if (input.type == TN_I32)
                values[k].label = rand_r(&seed) % 10;
            else
                values[k].real = (float)(rand_r(&seed) % 2001 - 1000) / 1000;
        }
        assert_ok(tn_plan_set(plan, input.name, values, input.bytes));
        free(values);
    }
}

#define assert_output(plan, name, ...)                                                             \
    do {                                                                                           \
        const float expected[] = {__VA_ARGS__};                                                    \
        float actual[COUNT_OF(expected)];                                                          \
        assert_ok(tn_plan_get(plan, name, actual, sizeof actual));                                 \
        for (size_t element = 0; element < COUNT_OF(expected); element++)                          \
            assert_true(actual[element] == expected[element]);                                     \
    } while (0)

/* Every f32 output of two plans agrees within the bound for f32. */
static inline void assert_same_outputs(tn_plan *plan, tn_plan *oracle)
{
    tn_port_info output = {.size = sizeof output};
    for (size_t i = 0; tn_plan_output(plan, i, &output) == TN_OK; i++) {
        size_t count = output.bytes / sizeof(float);
        float *values = calloc(2 * count, sizeof *values);
        assert_non_null(values);
        assert_ok(tn_plan_get(plan, output.name, values, output.bytes));
        assert_ok(tn_plan_get(oracle, output.name, values + count, output.bytes));
        double error = 0, size = 0;
        for (size_t k = 0; k < count; k++) {
            error += pow(values[k] - values[count + k], 2);
            size += pow(values[count + k], 2);
        }
        free(values);
        assert_true(size > 0 && sqrt(error / size) <= 1e-5);
    }
}

static inline tn_plan_info info_of(const tn_plan *plan)
{
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(plan, &info);
    return info;
}

typedef void builder(session *run);

/* Gives what the fused plan on cpu says of itself, having held it against an unfused reference. */
static inline tn_plan_info fused_info(builder *build)
{
    session runs[] = {start("cpu"), start("reference")};
    for (int i = 0; i < 2; i++) {
        build(&runs[i]);
        compile(&runs[i], i == 0 ? 0 : TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE);
        set_inputs(runs[i].plan, 7);
        assert_ok(tn_plan_run(runs[i].plan));
        assert_ok(tn_plan_run(runs[i].plan));
    }
    assert_same_outputs(runs[0].plan, runs[1].plan);
    tn_plan_info info = info_of(runs[0].plan);
    finish(&runs[0]);
    finish(&runs[1]);
    return info;
}

/* The steps of that op, or any for NULL, on that device, whose refusals hold `refusal`. */
static inline size_t count_steps(tn_plan *plan, const char *op, const char *device,
                                 const char *refusal)
{
    size_t count = 0;
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        count += (!op || strcmp(step.op, op) == 0) && strcmp(step.device, device) == 0 &&
                 strstr(step.refusals, refusal);
    return count;
}

static inline tn_node mlp(session *self, int64_t batch)
{
    tn_node hidden = tn_relu(tn_linear(f32_input(self, "x", TN_SHAPE(batch, 784)), "l1", 512));
    return tn_linear(tn_relu(tn_linear(hidden, "l2", 256)), "l3", 10);
}

static inline void train_classifier(session *self, tn_node logits, tn_optimizer optimizer)
{
    tn_node labels = tn_input(self->graph, "y", TN_I32, TN_SHAPE(tn_node_shape(logits).sizes[0]));
    tn_node loss = tn_mean(tn_softmax_crossentropy(logits, labels));
    tn_output(loss, "loss");
    tn_minimize(loss, &optimizer);
}
