/* Choosing how each weight lies in the parameter set, and making the file's tensor from that again.
 *
 * matmul_quantized reads lines of weights along the axis that it sums over. Laying them out while
 * loading leaves one copy, where a graph that did so would keep two. */
#include "onnx/op.h"

enum {
    SMALLEST_QUANTIZED = 1 << 14, /* elements */
    BLOCK = 32,                   /* weights for each scale, where the lines allow it */
    MOST_PASSED = 8,              /* steps between a weight and its product */
    LONGEST_ZEROS = 1 << 18,      /* of zero points that stay constants */
};

static bool is_op(const onnx_step *step, const char *name)
{
    return !step->op->is_own && !strcmp(step->op->name, name);
}

static bool may_lay_out(const tn_onnx *model, const onnx_value *value)
{
    return value && value->source == SOURCE_WEIGHT && !onnx_doubles_as_statistic(value) &&
           !model->marks[value - model->values].is_known;
}

/* The first product to ask decides. */
static void move_last(const tn_onnx *model, onnx_value *value, int64_t rank, int axis)
{
    if (may_lay_out(model, value) && value->stored.shape.rank == rank && !value->layout.is_changed)
        value->layout = (onnx_layout){.is_changed = true, .axis = axis};
}

/* Where they are constants, building sees that they are all 0, and leaves their terms out. */
static void keep_zeros(const onnx_step *step, size_t first)
{
    for (size_t i = first; i < step->input_count; i++) {
        onnx_value *value = step->inputs[i];
        if (value && value->source == SOURCE_WEIGHT && value->stored.shape.rank == 1 &&
            tn_type_size(value->stored.type) == 1 && value->stored.shape.sizes[0] <= LONGEST_ZEROS)
            value->source = SOURCE_CONSTANT;
    }
}

/* 0 if no block of whole bytes, and of a useful size, divides the line. */
static int64_t choose_block(int64_t length, int bits)
{
    if (length % BLOCK == 0)
        return BLOCK;
    for (int64_t block = BLOCK / 2; block <= length; block++)
        if (length % block == 0 && block * bits % 8 == 0)
            return block;
    return 0;
}

static void quantize(const tn_onnx *model, onnx_value *value, int axis)
{
    tn_shape shape = value->stored.shape;
    if (!model->quantize_bits || !may_lay_out(model, value) || value->layout.is_changed ||
        tn_type_widen(value->stored.type) != TN_F32 || shape.rank != 2 ||
        tn_shape_elements(shape) < SMALLEST_QUANTIZED)
        return;
    int bits = shape.sizes[axis] % 2 ? 8 : model->quantize_bits;
    int64_t block = choose_block(shape.sizes[axis], bits);
    if (block)
        value->layout = (onnx_layout){true, axis, bits, .block = block};
}

static bool swaps_axes(const onnx_step *step)
{
    const Onnx__AttributeProto *order = onnx_node_attribute(step->proto, "perm");
    return is_op(step, "Transpose") && (!order || (order->n_ints == 2 && order->ints[0] == 1));
}

/* Follows a product's weights back to the file. A model without quantised ops keeps its layouts. */
static void serve_product(const tn_onnx *model, const onnx_step *product)
{
    const onnx_op *op = product->op;
    size_t index = op->matrix ? op->matrix : op->filters;
    onnx_value *value = index < product->input_count ? product->inputs[index] : NULL;
    onnx_call call = onnx_call_for(product);
    if (!value || onnx_int(&call, "group", 1) != 1)
        return;
    int axis = op->filters || onnx_int(&call, "transB", 0);
    const onnx_step *reader = product, *dequantizer = NULL;
    for (int passed = 0; value->step && passed < MOST_PASSED; passed++) {
        reader = value->step;
        if (op->matrix && swaps_axes(reader))
            axis = !axis;
        else if (is_op(reader, "DequantizeLinear"))
            dequantizer = reader;
        else if (!is_op(reader, "Cast") && !onnx_is_identity(reader))
            return;
        value = reader->inputs[0];
        if (dequantizer && op->matrix && value->stored.shape.rank == 2)
            for (size_t i = 1; i < dequantizer->input_count; i++)
                move_last(model, dequantizer->inputs[i], 2, axis);
    }
    int64_t rank = value->stored.shape.rank;
    bool is_quantized =
        dequantizer || (reader == product && !tn_type_is_float(value->stored.type) &&
                        tn_type_size(value->stored.type) == 1);
    if (is_quantized)
        keep_zeros(dequantizer ? dequantizer : product, dequantizer ? 2 : index + 1);
    if (is_quantized && (op->matrix ? rank == 2 : rank > 2))
        move_last(model, value, rank, axis);
    else if (op->matrix && !dequantizer)
        quantize(model, value, axis);
}

/* Exporters often store a tied embedding twice, once transposed for the product. */
static tn_status find_tied(const tn_onnx *model, const onnx_origin *from, onnx_value *table)
{
    tn_shape shape = table->stored.shape;
    if (!may_lay_out(model, table) || table->layout.is_changed || shape.rank != 2)
        return TN_OK;
    for (onnx_value *other = model->values; other < model->values + model->value_count; other++) {
        const int64_t *sizes = other->stored.shape.sizes;
        int axis = other->layout.axis;
        bool is_same = other->layout.block && other->stored.type == table->stored.type &&
                       sizes[!axis] == shape.sizes[0] && sizes[axis] == shape.sizes[1];
        if (is_same)
            TN_TRY(onnx_compare_lines(from, table, 1, other, axis, &is_same));
        if (is_same) {
            table->layout = other->layout;
            table->layout.axis = 1;
            table->layout.owner = other->layout.owner ? other->layout.owner : other;
            break;
        }
    }
    return TN_OK;
}

/* Integers of 2 or 4 bits stay packed, if their lines are whole bytes. */
static void keep_packed(const tn_onnx *model, onnx_value *value)
{
    tn_shape shape = value->stored.shape;
    if (!value->narrow || tn_type_is_float(value->stored.type) || !may_lay_out(model, value))
        return;
    move_last(model, value, shape.rank, (int)shape.rank - 1);
    if (shape.sizes[value->layout.axis] * value->narrow->bits % 8 == 0)
        value->layout.bits = value->narrow->bits;
}

tn_status onnx_choose_layouts(tn_onnx *model, const onnx_origin *from)
{
    const onnx_step *end = model->steps + model->step_count;
    for (const onnx_step *step = model->steps; step < end; step++)
        if (step->op->matrix || step->op->filters)
            serve_product(model, step);
    for (const onnx_step *step = model->steps; model->quantize_bits && step < end; step++)
        if (is_op(step, "Gather"))
            TN_TRY(find_tied(model, from, step->inputs[0]));
    for (size_t i = 0; i < model->value_count; i++)
        keep_packed(model, &model->values[i]);
    return TN_OK;
}

tn_node onnx_weight_node(tn_graph *graph, const onnx_value *weight)
{
    const onnx_layout *layout = &weight->layout;
    const onnx_value *owner = layout->owner ? layout->owner : weight;
    tn_node x = tn_parameter(graph, owner->parameter);
    if (!layout->is_changed)
        return x;
    if (layout->block)
        x = tn_dequantize(x, tn_cast(tn_parameter(graph, owner->layout.scales), TN_F32), NULL,
                          layout->bits);
    else if (layout->bits)
        x = tn_unpack(x, layout->bits, weight->stored.type);
    x = tn_cast(x, weight->stored.type);
    return onnx_move_axis(x, onnx_rank(x) - 1, layout->axis);
}
