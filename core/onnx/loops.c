/* How the operands, arguments, results and outputs of a step with bodies belong together. */
#include "onnx/loops.h"

static tn_status check_branches(const onnx_step *step)
{
    for (size_t side = 0; side < 2; side++) {
        const Onnx__GraphProto *branch = step->bodies[side].graph;
        FILE_REQUIRE(!branch->n_input && branch->n_output == step->output_count,
                     "its %s has inputs, or another number of outputs", step->op->bodies[side]);
    }
    return TN_OK;
}

tn_status onnx_lay_out_bodies(onnx_step *step)
{
    if (step->op->variant == ONNX_IF)
        return check_branches(step);
    onnx_loop *loop = &step->loop;
    onnx_call call = onnx_call_for(step);
    if (step->op->variant == ONNX_LOOP)
        *loop = (onnx_loop){.first_operand = 2, .first_argument = 2, .first_result = 1};
    else if (step->op->variant == ONNX_SCAN)
        *loop = (onnx_loop){.first_operand = call.opset < 9};
    const uint64_t scanned = step->op->variant == ONNX_LOOP ? 0
                             : step->op->variant == ONNX_SCAN
                                 ? (uint64_t)onnx_int(&call, "num_scan_inputs", 0)
                                 : step->operand_count;
    size_t given = step->operand_count - loop->first_operand;
    FILE_REQUIRE(scanned <= given && (scanned || step->op->variant == ONNX_LOOP),
                 "its num_scan_inputs is missing, or does not fit its %zu inputs", given);
    loop->scanned = (size_t)scanned;
    loop->carried = given - loop->scanned;
    const Onnx__GraphProto *body = step->bodies->graph;
    FILE_REQUIRE(body->n_input == loop->first_argument + given, "its body has %zu inputs, not %zu",
                 body->n_input, loop->first_argument + given);
    size_t least = loop->carried > step->output_count ? loop->carried : step->output_count;
    FILE_REQUIRE(body->n_output >= loop->first_result + least, "its body has %zu outputs, not %zu",
                 body->n_output, loop->first_result + least);
    loop->stacked = body->n_output - loop->first_result - loop->carried;
    return TN_OK;
}

void onnx_body_sources(const onnx_value *value, const onnx_value *sources[2])
{
    const onnx_step *step = value->step ? value->step : value->scope->owner;
    const onnx_loop *loop = &step->loop;
    onnx_value *const *results = step->bodies->outputs;
    size_t at = value->position;
    if (step->op->variant == ONNX_IF) {
        sources[0] = results[at];
        sources[1] = step->bodies[1].outputs[at];
    } else if (value->step) {
        sources[0] = results[loop->first_result + at];
        sources[1] = at < loop->carried ? step->inputs[loop->first_operand + at] : NULL;
    } else if (at < loop->first_argument) { /* the iteration's number, and then the condition */
        sources[0] = sources[1] = NULL;
    } else {
        at -= loop->first_argument;
        sources[0] = step->inputs[loop->first_operand + at];
        sources[1] = at < loop->carried ? results[loop->first_result + at] : NULL;
    }
}

tn_status onnx_scan_order_of(onnx_call *call, bool is_output, size_t index, int64_t rank,
                             onnx_scan_order *order)
{
    const char *input_directions = call->opset < 9 ? "directions" : "scan_input_directions";
    onnx_list axes = onnx_ints(call, is_output ? "scan_output_axes" : "scan_input_axes");
    onnx_list directions = onnx_ints(call, is_output ? "scan_output_directions" : input_directions);
    order->is_reversed = (int64_t)index < directions.count && directions.items[index];
    return onnx_axis((int64_t)index < axes.count ? axes.items[index] : 0, rank, &order->axis);
}

void onnx_empty_stack(const onnx_step *step, size_t index, tn_type *type, tn_shape *shape)
{
    const Onnx__TypeProto *declared = step->bodies->graph->output[index]->type;
    *type = TN_F32;
    *shape = TN_SHAPE(0);
    if (!declared || declared->value_case != ONNX__TYPE_PROTO__VALUE_TENSOR_TYPE)
        return;
    onnx_element_type(declared->tensor_type->elem_type, type);
    const Onnx__TensorShapeProto *sizes = declared->tensor_type->shape;
    for (size_t axis = 0; sizes && axis < sizes->n_dim && shape->rank < TN_MAX_RANK; axis++) {
        bool is_fixed =
            sizes->dim[axis]->value_case == ONNX__TENSOR_SHAPE_PROTO__DIMENSION__VALUE_DIM_VALUE &&
            sizes->dim[axis]->dim_value > 0;
        shape->sizes[shape->rank++] = is_fixed ? sizes->dim[axis]->dim_value : 0;
    }
}

tn_status onnx_count_iteration(int64_t *iterations, int64_t limit)
{
    FAIL_UNLESS(++*iterations <= limit, TN_UNSUPPORTED,
                "the model's loops have not ended after %" PRId64
                " iterations; a session's loop_limit, or --loop-limit, allows more",
                limit);
    return TN_OK;
}
