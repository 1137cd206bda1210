/* Running a model's stages and actions, all through one inner session. */
#pragma once

#include "onnx/held.h"
#include "onnx/stages.h"

/* A small graph that an action needs. It gives its results to onnx_helper_output. */
typedef tn_status onnx_helper_fn(onnx_runner *runner, onnx_call *call, int64_t variant);

struct onnx_runner {
    onnx_request request;
    onnx_partition partition;
    int64_t loop_limit, iterations; /* of Loop nodes in one run */
    onnx_store store;
    onnx_held **registers;      /* each has a reference to its value, or is NULL */
    const onnx_step *long_loop; /* that a stage has just refused to unroll */

    /* The inner session, whose inputs and outputs are named by their numbers. */
    tn_session *stages;
    arena pool;
    LIST(struct onnx_stage_port) ports;
    size_t ports_set;

    /* What that session builds if it has no plan: a stage, or else a helper. */
    const onnx_stage *stage;
    struct {
        onnx_helper_fn *build;
        const onnx_step *step;
        int64_t variant;
        size_t output_count;
    } helper;
};

/* Puts a value in a register, which takes over the caller's reference. */
static inline void onnx_put(onnx_runner *runner, size_t place, onnx_held *held)
{
    onnx_release(&runner->store, runner->registers[place]);
    runner->registers[place] = held;
}

/* Makes one register hold what another does. */
static inline void onnx_share(onnx_runner *runner, size_t place, size_t source)
{
    onnx_put(runner, place, onnx_retain(runner->registers[source]));
}

/* NULL for one that is left out. */
static inline onnx_held *onnx_operand(const onnx_runner *runner, const onnx_action *action,
                                      size_t index)
{
    bool is_given =
        index < action->step->operand_count && action->operands[index] != ONNX_NO_REGISTER;
    return is_given ? runner->registers[action->operands[index]] : NULL;
}

/* The register of a body's input. */
static inline size_t onnx_argument(const onnx_runner *runner, const onnx_action *action,
                                   size_t index)
{
    return (size_t)(action->step->bodies->inputs[index] - runner->request.model->values);
}

tn_status onnx_run_routine(onnx_runner *runner, const onnx_routine *routine);
/* The inner session's `build`. */
tn_status onnx_build_stage(onnx_runner *runner, tn_graph *graph);

/* Runs a helper, whose graph may depend on the action's node, on `variant`, on the shapes of the
 * inputs, and on what it asks onnx_helper_value for. Its results are then taken one by one. */
tn_status onnx_run_helper(onnx_runner *runner, const onnx_action *action, onnx_helper_fn *build,
                          int64_t variant, onnx_held *const *inputs, size_t count);
tn_status onnx_take_result(onnx_runner *runner, size_t index, onnx_held **result);
/* For a helper while it builds: fills in call->known[index]; adds the next result. */
tn_status onnx_helper_value(onnx_runner *runner, onnx_call *call, size_t index);
tn_status onnx_helper_output(onnx_runner *runner, tn_node result);
