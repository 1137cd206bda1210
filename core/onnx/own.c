/* The ops that an application supplies: their rows, and what their functions see of a node. */
#include "base/sized.h"
#include "onnx/op.h"

typedef struct own_op {
    onnx_op row;
    const tn_onnx *model;
    tn_onnx_op given;
} own_op;

typedef struct own_call {
    tn_onnx_call shown;
    const onnx_call *call;
} own_call;

static tn_status build_own(onnx_call *call)
{
    const own_op *op = (const own_op *)call->op;
    const Onnx__ModelProto *proto = op->model->proto;
    own_call made = {.call = call};
    made.shown = (tn_onnx_call){
        .size = sizeof made.shown,
        .version = (int32_t)onnx_imported_version(proto->opset_import, proto->n_opset_import,
                                                  op->row.domain),
        .graph = call->graph,
        .inputs = call->inputs,
        .values = call->known,
        .outputs = call->outputs,
        .input_count = call->input_count,
        .output_count = call->output_count,
    };
    TN_TRY(op->given.build(op->given.user, &made.shown));
    TN_TRY(tn_graph_status(call->graph));
    for (size_t i = 0; i < call->output_count; i++)
        REQUIRE(!call->outputs[i] || tn_node_graph(call->outputs[i]) == call->graph,
                "its output %zu is not of the call's graph", i);
    return TN_OK;
}

static tn_status add_own_op(tn_onnx *model, const tn_onnx_op *given)
{
    own_op *op = ARENA_NEW(&model->memory, own_op, 1);
    TRY_ALLOC(op);
    REQUIRE(given && TN_HAS(given, user), "an op is NULL, or its size is not set");
    op->model = model;
    op->given.size = sizeof op->given;
    copy_shared_fields(&op->given, given);
    REQUIRE(given->name && *given->name && given->build, "an op has no name or no function");
    op->row = (onnx_op){arena_text(&model->memory, given->name),
                        .max_inputs = ONNX_MANY - 1, /* any of which may be left out */
                        .build = build_own,
                        .extra_outputs = ONNX_MANY,
                        .known = given->constant_inputs,
                        .domain = arena_text(&model->memory, onnx_domain(given->domain)),
                        .is_own = true};
    TRY_ALLOC(op->row.name && op->row.domain &&
              LIST_PUSH(&model->memory, model->own_ops, &op->row));
    return TN_OK;
}

tn_status onnx_add_own_ops(tn_onnx *model, const tn_onnx_load_options *options)
{
    REQUIRE(options->ops || !options->op_count, "the list of ops is NULL");
    for (size_t i = 0; i < options->op_count; i++)
        TN_TRY(add_own_op(model, options->ops[i]));
    return TN_OK;
}

tn_status tn_onnx_get_attribute(const tn_onnx_call *call, const char *name,
                                tn_onnx_attribute *attribute)
{
    REQUIRE(call && name, "tn_onnx_get_attribute: an argument is NULL");
    onnx_tensor array;
    TN_TRY(onnx_array(((const own_call *)call)->call, name, &array));
    return fill_sized(attribute,
                      &(tn_onnx_attribute){sizeof *attribute, array.type, array.shape, array.data});
}
