/* Following dequantised values back to their integers, and laying those out for the primitive.
 *
 * A reshape keeps the row-major order, so only permutations and broadcasts change the loops. */
#include "graph/recognize_levels.h"

#include "ops/quantized.h"

/* ---- Orders --------------------------------------------------------------------------------- */

static bool add_outer_run(element_order *order, element_run run)
{
    element_run *inner = order->count ? &order->runs[order->count - 1] : NULL;
    if (inner && run.stride == inner->stride * inner->size)
        inner->size *= run.size;
    else if (run.size > 1 && order->count == TN_MAX_RANK)
        return false;
    else if (run.size > 1)
        order->runs[order->count++] = run;
    return true;
}

/* How far a step along one axis of a permutation or a broadcast moves in its input. */
static int64_t input_stride(tn_node view, int axis)
{
    tn_shape from = view->inputs[0]->shape;
    int source = view->kind == NODE_PERMUTE ? view->as.order[axis] : axis;
    return from.sizes[source] == 1 ? 0 : shape_span(from, source + 1, from.rank);
}

/* Cuts a run at the axes of the view. False if it lies across them unevenly. */
static bool add_run_in_input(element_order *order, element_run run, tn_node view)
{
    int64_t unit = 1;
    for (int axis = (int)view->shape.rank; axis-- > 0 && run.stride && run.size > 1;) {
        int64_t end = unit * view->shape.sizes[axis];
        if (run.stride < end) {
            int64_t room = end / run.stride, taken = run.size < room ? run.size : room;
            if (run.stride % unit || end % run.stride || run.size % taken || room % taken ||
                !add_outer_run(order,
                               (element_run){taken, run.stride / unit * input_stride(view, axis)}))
                return false;
            run = (element_run){run.size / taken, run.stride * taken};
        }
        unit = end;
    }
    return add_outer_run(order, run);
}

static bool is_byte(tn_type type)
{
    return type == TN_U8 || type == TN_I8;
}

static bool keeps_values(tn_node cast, tn_type type)
{
    tn_type from = cast->inputs[0]->type;
    if (is_byte(from) && (cast->type == TN_I32 || tn_type_is_float(cast->type)))
        return true;
    return tn_type_is_float(from) ? is_harmless_cast(cast, type) || holds_type(cast->type, from)
                                  : from == TN_I32 && holds_type(cast->type, type);
}

/* Goes down through views and casts for as long as it can. */
static element_order descend(trail *path, element_order order, tn_node from, tn_type type)
{
    for (order.node = from;;) {
        tn_node x = order.node;
        element_order next = order;
        if (x->kind == NODE_PERMUTE || x->kind == NODE_BROADCAST) {
            next.count = 0;
            for (int i = 0; i < order.count; i++)
                if (!add_run_in_input(&next, order.runs[i], x))
                    return order;
        } else if (x->kind != NODE_RESHAPE && !(cast_source(x) && keeps_values(x, type))) {
            return order;
        }
        if (!bypass(path, x))
            return order;
        order = next;
        order.node = x->inputs[0];
    }
}

static int64_t count_repeats(element_order order, int64_t length)
{
    if (!order.node || order.node->kind == NODE_FILL)
        return length;
    int64_t repeats = order.count && !order.runs[0].stride ? order.runs[0].size : 1;
    while (repeats) { /* the greatest common divisor */
        int64_t rest = length % repeats;
        length = repeats;
        repeats = rest;
    }
    return length;
}

int64_t shared_block(const affine_levels *form, int64_t length)
{
    return count_repeats(form->scale, count_repeats(form->zero, length));
}

static tn_node arrange(element_order order, int64_t rows)
{
    tn_shape stored = {.rank = order.count}, axes = stored, stretched = stored;
    for (int i = 0; i < order.count; i++) {
        element_run run = order.runs[i];
        int axis = order.count - 1 - i, place = 0;
        for (int other = 0; other < order.count; other++)
            place += order.runs[other].stride > run.stride ||
                     (order.runs[other].stride == run.stride && other > i);
        stored.sizes[place] = run.stride ? run.size : 1;
        axes.sizes[axis] = place;
        stretched.sizes[axis] = run.size;
    }
    tn_node all = tn_broadcast(tn_permute(tn_reshape(order.node, stored), axes), stretched);
    return tn_reshape(all, TN_SHAPE(rows, -1));
}

tn_node ordered_matrix(element_order order, int64_t rows, int64_t block)
{
    if (order.node->kind == NODE_FILL)
        return refill(order.node, order.node->type, TN_SCALAR);
    if (tn_shape_elements(order.node->shape) == 1)
        return tn_reshape(order.node, TN_SCALAR);
    order.runs[0].size /= block;
    return arrange(order, rows);
}

/* ---- The form ------------------------------------------------------------------------------- */

static bool find_difference(trail *path, element_order at, tn_type type, affine_levels *found)
{
    tn_node x = at.node;
    found->levels = at;
    found->zero.node = NULL;
    if (is_instruction(x, TN_CODE_SUBTRACT) && !is_byte(x->type) && bypass(path, x)) {
        found->levels = descend(path, at, x->inputs[0], type);
        found->zero = descend(path, at, x->inputs[1], type);
    }
    return is_byte(found->levels.node->type);
}

bool find_levels(trail *path, tn_node x, tn_type type, affine_levels *found)
{
    if (tn_type_widen(type) != TN_F32 && type != TN_I32)
        return false;
    element_order all = {.count = 0};
    add_outer_run(&all, (element_run){tn_shape_elements(x->shape), 1});
    element_order at = descend(path, all, x, type);
    found->scale.node = NULL;
    if (!is_instruction(at.node, TN_CODE_MULTIPLY) || !tn_type_is_float(at.node->type))
        return find_difference(path, at, type, found);
    for (size_t side = 0, start = path->count; side < 2; side++, path->count = start) {
        if (!bypass(path, at.node) ||
            !find_difference(path, descend(path, at, at.node->inputs[side], type), type, found))
            continue;
        found->scale = descend(path, at, at.node->inputs[1 - side], type);
        return true;
    }
    return false;
}

/* ---- The primitive's operands --------------------------------------------------------------- */

/* Goes on to the bytes that the levels were unpacked from, if each lies within one block. */
static int enter_bytes(element_order *levels, int64_t block)
{
    tn_node bytes = packed_source(levels->node);
    int64_t in_byte = bytes ? last_size(levels->node) : 1;
    if (!bytes || levels->runs[0].stride != 1 || levels->runs[0].size % in_byte || block % in_byte)
        return 8;
    levels->node = bytes;
    levels->runs[0].size /= in_byte;
    for (int i = 1; i < levels->count; i++)
        levels->runs[i].stride /= in_byte;
    return (int)(8 / in_byte);
}

quantized_matrix as_quantized_matrix(const affine_levels *form, int64_t rows, int64_t length)
{
    int64_t block = shared_block(form, length);
    element_order levels = form->levels;
    tn_node one = tn_fill(levels.node->graph, TN_F32, TN_SCALAR, 1);
    quantized_matrix made = {.bits = enter_bytes(&levels, block)};
    made.weights = arrange(levels, rows);
    made.scales = form->scale.node ? ordered_matrix(form->scale, rows, block) : one;
    made.zeros = form->zero.node ? ordered_matrix(form->zero, rows, block) : times(one, 0);
    if (tn_type_widen(made.scales->type) != TN_F32)
        made.scales = tn_cast(made.scales, TN_F32);

    /* Packed levels of i8 are stored with the middle of their range added. */
    double middle = quantized_middle(levels.node->type, made.bits), number;
    double added = levels.node->type == form->levels.node->type ? 0 : middle;
    bool is_number = is_filled(made.zeros, &number);
    if (is_number && number + added == middle) {
        made.zeros = NULL;
    } else if (is_number && number + added == 0) {
        made.zeros = tn_scalar(levels.node, 0);
    } else if (added ||
               (made.zeros->type != levels.node->type && made.zeros->type != made.scales->type)) {
        made.scales = tn_cast(made.scales, TN_F32);
        made.zeros = plus(tn_cast(made.zeros, TN_F32), added);
    }
    made.scales = tn_broadcast(made.scales, TN_SHAPE(rows, length / block));
    return made;
}
