/* An ONNX model as a workload. */
#include "bench.h"

#include <tenon/onnx.h>

/* A size that the model leaves open becomes the batch on the first axis, and the width on others.
 */
static tn_status bind_input(tn_onnx_builder *builder, const tn_onnx_port *port, extents open)
{
    if (port->flags & TN_ONNX_CONSTANT_INPUT || port->shape.rank < 0)
        return tn_fail(TN_BAD_ARGUMENT,
                       "input '%s' has no rank or decides shapes, so random values cannot stand "
                       "for it; use `tenon run --explain`",
                       port->name);
    tn_shape shape = port->shape;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        if (shape.sizes[axis] < 0)
            shape.sizes[axis] = axis == 0 ? open.batch : open.width;
    return tn_onnx_bind_input(builder, port->name, shape, NULL);
}

/* A size that the model has no use for becomes 0. */
static tn_status drop_size(const char *flag_name, int64_t usual, int64_t *size)
{
    if (*size && *size != usual)
        return tn_fail(TN_BAD_ARGUMENT, "--%s changes nothing: the model fixes that size",
                       flag_name);
    *size = 0;
    return TN_OK;
}

static tn_status bind_and_build(trial *run, const tn_onnx *model, tn_onnx_builder *builder)
{
    bool open_batch = false, open_width = false;
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(model, i, &port) == TN_OK; i++) {
        TN_TRY(bind_input(builder, &port, run->shape));
        for (int64_t axis = 0; axis < port.shape.rank; axis++)
            *(axis == 0 ? &open_batch : &open_width) |= port.shape.sizes[axis] < 0;
    }
    if (!open_batch)
        TN_TRY(drop_size("batch", model_workload.small.batch, &run->shape.batch));
    if (!open_width)
        TN_TRY(drop_size("width", model_workload.small.width, &run->shape.width));
    return tn_onnx_build(builder);
}

static tn_status build_model(trial *run)
{
    tn_onnx *model;
    tn_onnx_builder *builder;
    TN_TRY(load_model(run->call, run->set, run->name, &model));
    tn_status status = tn_onnx_builder_new(model, run->graph, &builder);
    if (status == TN_OK)
        status = bind_and_build(run, model, builder);
    tn_onnx_builder_free(builder);
    tn_onnx_free(model);
    return status;
}

const workload model_workload = {
    .build = build_model,
    .check = check_on_other_device,
    .large = {.batch = 1, .width = 128},
    .small = {.batch = 1, .width = 128},
};
