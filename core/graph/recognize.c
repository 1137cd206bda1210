/* The steps that all matches take, and the node that a match ends in. */
#include "graph/recognize.h"

#include <math.h>

bool bypass(trail *path, tn_node x)
{
    if (path->count == MOST_BYPASSED || path->steps == MOST_STEPS)
        return false;
    path->steps++;
    path->nodes[path->count++] = x;
    return true;
}

void recognized_gradient(tn_node node, const tn_node *dy, const bool *wanted, tn_node *gradients)
{
    (void)node;
    gradients[wanted[SPELLED_OUT] ? SPELLED_OUT : RECOGNIZED] = dy[0];
}

tn_node replace_spelled_out(const trail *path, tn_node spelled_out, tn_node recognized,
                            tn_node saved)
{
    tn_node inputs[FIRST_BYPASSED + MOST_BYPASSED] = {
        tn_reshape(tn_cast(recognized, spelled_out->type), spelled_out->shape), spelled_out, saved};
    for (size_t i = 0; i < path->count; i++)
        inputs[FIRST_BYPASSED + i] = path->nodes[i];
    if (!graph_failed(spelled_out->graph))
        spelled_out->graph->has_recognized = true;
    return with_gradient(recognized_gradient, inputs, FIRST_BYPASSED + path->count);
}

bool holds_type(tn_type wide, tn_type narrow)
{
    return tn_type_is_float(wide) && tn_type_is_float(narrow) &&
           (wide == narrow || tn_type_size(wide) > tn_type_size(narrow));
}

bool is_harmless_cast(tn_node x, tn_type type)
{
    return cast_source(x) && tn_type_is_float(x->inputs[0]->type) && holds_type(x->type, type);
}

static bool has_values_of_input(tn_node x)
{
    if (x->kind != NODE_RESHAPE)
        return x->kind == NODE_BROADCAST ||
               (cast_source(x) && holds_type(x->type, x->inputs[0]->type));
    tn_shape from = x->inputs[0]->shape;
    int64_t added = x->shape.rank - from.rank;
    for (int64_t axis = 0; axis < from.rank; axis++)
        if (added < 0 || x->shape.sizes[added + axis] != from.sizes[axis])
            return false;
    return true;
}

tn_node look_through(trail *path, tn_node x)
{
    while (has_values_of_input(x) && bypass(path, x))
        x = x->inputs[0];
    return x;
}

tn_node unscaled(trail *path, tn_node x, double *factor)
{
    bool divides = is_instruction(x, TN_CODE_DIVIDE);
    if (!tn_type_is_float(x->type) || !(divides || is_instruction(x, TN_CODE_MULTIPLY)))
        return NULL;
    size_t start = path->count;
    for (int side = 1; side >= divides; side--) {
        double number;
        if (!find_number(path, x->inputs[side], &number))
            continue;
        double product = divides ? *factor / number : *factor * number;
        if (isnormal((float)product) && bypass(path, x)) {
            *factor = product;
            return x->inputs[1 - side];
        }
    }
    path->count = start;
    return NULL;
}
