/* Fuzzes ONNX models: loads, binds, builds and compiles one, and runs a small one on `cpu`. */
#include "fuzz.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/onnx.h>

enum { SMALL = 1 << 14 }; /* elements */

static tn_context *context;
static uint64_t dice; /* follows from the input, so that a finding repeats */

typedef struct import {
    tn_parameters *set;
    tn_onnx *model;
    tn_graph *graph;
    tn_onnx_builder *builder;
    tn_plan *plan;
} import;

void set_up_target(void)
{
    MUST(tn_open("cpu:threads=1", &context) == TN_OK);
    put_file("w.bin", "the data of external tensors", 28);
}

static int64_t small_number(void)
{
    static const int64_t numbers[] = {0, 0, 1, 1, 1, 2, 3, -1};
    dice = dice * UINT64_C(6364136223846793005) + 1;
    return numbers[dice >> 61];
}

/* Valid until the next call. NULL for a tensor that is not small. */
static void *some_values(tn_type type, tn_shape shape)
{
    static int64_t numbers[SMALL], values[SMALL];
    int64_t count = tn_shape_elements(shape);
    if (count < 0 || count > SMALL)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        numbers[i] = small_number();
    tn_convert(values, type, numbers, TN_I64, (size_t)count);
    return values;
}

static tn_status bind_inputs(const import *run)
{
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(run->model, i, &port) == TN_OK; i++) {
        tn_shape shape = port.shape.rank < 0 ? TN_SHAPE(2, 2) : port.shape;
        for (int64_t axis = 0; axis < shape.rank; axis++)
            shape.sizes[axis] = shape.sizes[axis] < 0 ? 2 : shape.sizes[axis];
        bool is_read = port.flags & TN_ONNX_CONSTANT_INPUT;
        TN_TRY(tn_onnx_bind_input(run->builder, port.name, shape,
                                  is_read ? some_values(port.type, shape) : NULL));
    }
    return TN_OK;
}

/* By its steps' shapes, such as "f32[2, 3] -> f32[2]": a broadcast takes time, but no memory. */
static bool is_small(tn_plan *plan)
{
    tn_step_info step = {.size = sizeof step};
    for (size_t i = 0; tn_plan_step(plan, i, &step) == TN_OK; i++)
        for (char *at = (char *)step.shapes; (at = strchr(at, '['));) {
            double count = 1;
            do
                count *= (double)strtoll(at + 1, &at, 10);
            while (*at == ',');
            if (count > SMALL)
                return false;
        }
    return true;
}

static tn_status run_plan(tn_plan *plan)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_input(plan, i, &port) == TN_OK; i++)
        TN_TRY(tn_plan_set(plan, port.name, some_values(port.type, port.shape), port.bytes));
    TN_TRY(tn_plan_run(plan));
    static int64_t values[SMALL];
    for (size_t i = 0; tn_plan_output(plan, i, &port) == TN_OK; i++)
        if (port.bytes <= sizeof values)
            TN_TRY(tn_plan_get(plan, port.name, values, port.bytes));
    return TN_OK;
}

static tn_status go_through(import *run, const char *path)
{
    tn_status status = tn_onnx_load(run->set, path, &run->model);
    MUST(status == TN_OK || tn_parameters_count(run->set) == 0);
    TN_TRY(status);
    run->graph = tn_graph_new(run->set);
    TN_TRY(tn_onnx_builder_new(run->model, run->graph, &run->builder));
    TN_TRY(bind_inputs(run));
    TN_TRY(tn_onnx_build(run->builder));
    TN_TRY(tn_compile(run->graph, NULL, &run->plan));
    return is_small(run->plan) ? run_plan(run->plan) : TN_OK;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dice = size;
import run = {.set = tn_parameters_new(context) };
    succeeds(go_through(&run, put_file("model.onnx", data, size)));
    tn_plan_free(run.plan);
    tn_onnx_builder_free(run.builder);
    tn_graph_free(run.graph);
    tn_onnx_free(run.model);
    tn_parameters_free(run.set);
    return 0;
}
