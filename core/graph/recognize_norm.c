/* Recognises c / sqrt(mean(c^2) + epsilon), which is an RMS norm of c, and a layer norm of x where
 * c is x - mean(x). The division may be a product with a reciprocal or a power. */
#include "graph/recognize.h"

#include <math.h>

typedef struct spelled_norm {
    trail path;
    tn_node y;
    tn_node squared; /* c, where its square is taken */
    uint32_t axes;
    double epsilon;
} spelled_norm;

/* Looks through reshapes, casts that round no more than the result is rounded anyway, and the node
 * that holds a composed function's derivative. */
static tn_node behind(spelled_norm *s, tn_node x)
{
    while ((x->kind == NODE_RESHAPE || (x->kind == NODE_IDENTITY && x->derivative) ||
            is_harmless_cast(x, s->y->type)) &&
           bypass(&s->path, x))
        x = x->inputs[0];
    return x;
}

static tn_node unwidened(spelled_norm *s, tn_node x)
{
    while (cast_source(x) && holds_type(x->type, x->inputs[0]->type) && bypass(&s->path, x))
        x = x->inputs[0];
    return x;
}

/* Whether two nodes are one, or are computed alike from the same ones. */
static bool are_alike(spelled_norm *s, tn_node a, tn_node b)
{
    a = unwidened(s, a);
    b = unwidened(s, b);
    if (a == b)
        return true;
    if (a->kind != b->kind || a->type != b->type || !tn_shape_equal(a->shape, b->shape) ||
        !bypass(&s->path, a) || !bypass(&s->path, b))
        return false;
    tn_node first = primitive_behind(a, TN_OP_REDUCE), second = primitive_behind(b, TN_OP_REDUCE);
    if (first && second)
        return first->as.op->attributes.method == second->as.op->attributes.method &&
               are_alike(s, first->inputs[0], second->inputs[0]);
    bool alike = a->kind == NODE_RESHAPE || a->kind == NODE_BROADCAST ||
                 ((a->kind == NODE_ELEMENTWISE || a->kind == NODE_FILL) &&
                  a->as.instruction.code == b->as.instruction.code &&
                  a->as.instruction.immediate.integer == b->as.instruction.immediate.integer);
    for (uint32_t i = 0; alike && i < a->input_count; i++)
        alike = are_alike(s, a->inputs[i], b->inputs[i]);
    return alike;
}

/* What x is the mean of, over the axes in `s`; or NULL. */
static tn_node averaged(spelled_norm *s, tn_node x)
{
    double factor = 1;
    for (tn_node inner = x; inner; inner = unscaled(&s->path, x, &factor))
        x = behind(s, inner);
    tn_node sum = primitive_behind(x, TN_OP_REDUCE);
    double error = fabs(factor * (double)shape_reduced_count(s->y->shape, s->axes) - 1);
    bool is_mean = sum && sum->as.op->attributes.method == TN_METHOD_SUM &&
                   tn_shape_equal(x->shape, shape_reduced(s->y->shape, s->axes)) &&
                   tn_shape_equal(sum->inputs[0]->shape, s->y->shape) &&
                   error < (s->y->type == TN_F64 ? 1e-15 : 2e-7);
    return is_mean && bypass(&s->path, x) ? sum->inputs[0] : NULL;
}

/* What x is stretched from, and along which axes; or NULL. */
static tn_node stretched(spelled_norm *s, tn_node x, uint32_t *axes)
{
    *axes = 0;
    if (x->kind != NODE_BROADCAST || !bypass(&s->path, x))
        return NULL;
    for (int axis = 0; axis < x->shape.rank; axis++)
        *axes |= (uint32_t)(x->inputs[0]->shape.sizes[axis] != x->shape.sizes[axis]) << axis;
    return x->inputs[0];
}

/* What x is that power of, where the power is 0.5 or -0.5; or NULL. */
static tn_node root_of(spelled_norm *s, tn_node x, double power)
{
    x = behind(s, x);
    if (x->kind != NODE_ELEMENTWISE || !bypass(&s->path, x))
        return NULL;
    if (is_instruction(x, TN_CODE_DIVIDE) && is_number(&s->path, x->inputs[0], 1))
        return root_of(s, x->inputs[1], -power);
    bool is_root = is_instruction(x, TN_CODE_POW) ? is_number(&s->path, x->inputs[1], power)
                                                  : is_instruction(x, TN_CODE_SQRT) && power > 0;
    return is_root ? x->inputs[0] : NULL;
}

static tn_node without_epsilon(spelled_norm *s, tn_node x)
{
    x = behind(s, x);
    for (int side = 0; side < 2 && is_instruction(x, TN_CODE_ADD); side++)
        if (find_number(&s->path, x->inputs[side], &s->epsilon))
            /* The primitive keeps it as an f32. */
            return s->epsilon >= 0 && s->epsilon == (float)s->epsilon && bypass(&s->path, x)
                       ? x->inputs[1 - side]
                       : NULL;
    return x;
}

static bool match_deviation(spelled_norm *s, tn_node x, double power)
{
    if (!(x = stretched(s, x, &s->axes)) || !(x = root_of(s, x, power)) ||
        !(x = without_epsilon(s, x)) || !(x = averaged(s, x)))
        return false;
    x = behind(s, x);
    if (x->kind != NODE_ELEMENTWISE || !bypass(&s->path, x))
        return false;
    s->squared = x->inputs[0];
    if (is_instruction(x, TN_CODE_POW))
        return is_number(&s->path, x->inputs[1], 2);
    return is_instruction(x, TN_CODE_MULTIPLY) && are_alike(s, x->inputs[0], x->inputs[1]);
}

/* Takes c, or c times a scale. */
static bool match_numerator(spelled_norm *s, tn_node x, tn_node *scale)
{
    x = unwidened(s, x);
    size_t start = s->path.count;
    if (are_alike(s, x, s->squared))
        return true;
    for (int side = 0; side < 2 && is_instruction(x, TN_CODE_MULTIPLY); side++) {
        s->path.count = start;
        *scale = x->inputs[1 - side];
        if (bypass(&s->path, x) && are_alike(s, x->inputs[side], s->squared))
            return true;
    }
    return false;
}

/* The x of c = x - mean(x), or NULL. */
static tn_node uncentred(spelled_norm *s, tn_node c)
{
    size_t start = s->path.count;
    uint32_t axes;
    if (is_instruction(c, TN_CODE_SUBTRACT) && bypass(&s->path, c)) {
        tn_node mean = stretched(s, c->inputs[1], &axes);
        tn_node x = mean && axes == s->axes ? averaged(s, mean) : NULL;
        if (x && are_alike(s, x, c->inputs[0]))
            return unwidened(s, c->inputs[0]);
    }
    s->path.count = start;
    return NULL;
}

static tn_node build_norm(spelled_norm *s, tn_node scale)
{
    BEGIN_SOURCE(s->y->graph, "normalize");
    tn_node c = unwidened(s, s->squared), x = uncentred(s, c);
    tn_shape axes = TN_SCALAR;
    for (int axis = 0; axis < c->shape.rank; axis++)
        if (s->axes >> axis & 1)
            axes.sizes[axes.rank++] = axis;
    tn_node y = tn_normalize(tn_cast(x ? x : c, s->y->type), NULL, NULL,
                             x ? TN_METHOD_STANDARD : TN_METHOD_RMS, axes, s->epsilon, NULL);
    return replace_spelled_out(&s->path, s->y, scale ? tn_multiply(y, tn_cast(scale, y->type)) : y,
                               NULL);
}

tn_node recognize_norm(tn_node y)
{
    bool divides = is_instruction(y, TN_CODE_DIVIDE);
    if (y->graph->context.node_name || !tn_type_is_float(y->type) ||
        !(divides || is_instruction(y, TN_CODE_MULTIPLY)))
        return y;
    USE_DEFAULT_FLOAT_MODE();
    for (int side = 1; side >= divides; side--) {
        if (y->inputs[side]->kind != NODE_BROADCAST)
            continue;
        spelled_norm s = {.y = y};
        tn_node scale = NULL;
        if (match_deviation(&s, y->inputs[side], divides ? 0.5 : -0.5) &&
            match_numerator(&s, y->inputs[1 - side], &scale))
            return build_norm(&s, scale);
    }
    return y;
}
