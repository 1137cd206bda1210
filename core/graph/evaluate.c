/* Computing a small node from constants on the host, without a plan, for shape arithmetic. It knows
 * only what every device computes exactly alike. The rest is TN_UNSUPPORTED. */
#include "base/float_mode.h"
#include "graph/build.h"

#include <math.h>

/* A node that is read twice is computed twice, so these bound all the work. */
enum { MOST_ELEMENTS = 1 << 14, MOST_DEPTH = 32 };

typedef union number {
    double real;
    int64_t integer;
} number;

typedef struct evaluator {
    arena pool;
    int64_t elements;
    int depth;
} evaluator;

static tn_type number_type(tn_type type)
{
    return tn_type_is_float(type) ? TN_F64 : TN_I64;
}

static number narrowed(number value, tn_type type)
{
    if (type == TN_F32)
        value.real = (float)value.real;
    else if (type == TN_I32)
        value.integer = (int32_t)value.integer;
    else if (type == TN_BOOL)
        value.integer &= 1;
    return value;
}

static bool combine_reals(tn_code code, double a, double b, number *result)
{
    switch (code) {
    case TN_CODE_ADD:
        return result->real = a + b, true;
    case TN_CODE_SUBTRACT:
        return result->real = a - b, true;
    case TN_CODE_MULTIPLY:
        return result->real = a * b, true;
    case TN_CODE_DIVIDE:
        return result->real = a / b, true;
    case TN_CODE_MIN:
        return result->real = a < b || isnan(a) ? a : b, true;
    case TN_CODE_MAX:
        return result->real = a > b || isnan(a) ? a : b, true;
    case TN_CODE_NEGATE:
        return result->real = -a, true;
    case TN_CODE_SQRT:
        return result->real = sqrt(a), true;
    case TN_CODE_FLOOR:
        return result->real = floor(a), true;
    case TN_CODE_CEIL:
        return result->real = ceil(a), true;
    case TN_CODE_LESS:
        return result->integer = a < b, true;
    case TN_CODE_LESS_EQUAL:
        return result->integer = a <= b, true;
    case TN_CODE_EQUAL:
        return result->integer = a == b, true;
    default:
        return false;
    }
}

static bool combine_integers(tn_code code, int64_t a, int64_t b, int64_t *result)
{
    switch (code) {
    case TN_CODE_ADD:
        return (void)__builtin_add_overflow(a, b, result), true;
    case TN_CODE_SUBTRACT:
        return (void)__builtin_sub_overflow(a, b, result), true;
    case TN_CODE_MULTIPLY:
        return (void)__builtin_mul_overflow(a, b, result), true;
    case TN_CODE_DIVIDE:
        return b == 0 || b == -1 ? combine_integers(TN_CODE_MULTIPLY, a, b, result)
                                 : (*result = a / b, true);
    case TN_CODE_REMAINDER:
        return *result = b == 0 || b == -1 ? 0 : a % b, true;
    case TN_CODE_MIN:
        return *result = a < b ? a : b, true;
    case TN_CODE_MAX:
        return *result = a > b ? a : b, true;
    case TN_CODE_NEGATE:
        return combine_integers(TN_CODE_SUBTRACT, 0, a, result);
    case TN_CODE_LESS:
        return *result = a < b, true;
    case TN_CODE_LESS_EQUAL:
        return *result = a <= b, true;
    case TN_CODE_EQUAL:
        return *result = a == b, true;
    case TN_CODE_AND:
        return *result = a & b, true;
    case TN_CODE_OR:
        return *result = a | b, true;
    case TN_CODE_XOR:
        return *result = a ^ b, true;
    case TN_CODE_NOT:
        return *result = ~a, true;
    default:
        return false;
    }
}

static tn_status evaluate(evaluator *self, tn_node node, const number **result);

static tn_status evaluate_elementwise(evaluator *self, tn_node node, number *to, int64_t count)
{
    const number *in[3] = {0};
    TN_TRY(evaluate(self, node->inputs[0], &in[0]));
    in[1] = in[2] = in[0];
    for (uint32_t i = 1; i < node->input_count; i++)
        TN_TRY(evaluate(self, node->inputs[i], &in[i]));
    tn_code code = node->as.instruction.code;
    tn_type from = node->inputs[0]->type;
    for (int64_t i = 0; i < count; i++) {
        number stored;
        if (code == TN_CODE_WHERE) {
            to[i] = in[in[0][i].integer ? 1 : 2][i];
        } else if (code == TN_CODE_CAST) {
            tn_convert(&stored, node->type, &in[0][i], number_type(from), 1);
            tn_convert(&to[i], number_type(node->type), &stored, node->type, 1);
        } else if (tn_type_is_float(from)
                       ? combine_reals(code, in[0][i].real, in[1][i].real, &to[i])
                       : combine_integers(code, in[0][i].integer, in[1][i].integer,
                                          &to[i].integer)) {
            to[i] = narrowed(to[i], node->type);
        } else {
            return TN_UNSUPPORTED;
        }
    }
    return TN_OK;
}

/* Strides for a row-major shape, which are 0 where it has size 1. */
static void find_strides(const tn_shape *shape, int64_t *strides)
{
    for (int64_t axis = shape->rank, stride = 1; axis-- > 0; stride *= shape->sizes[axis])
        strides[axis] = shape->sizes[axis] == 1 ? 0 : stride;
}

static int64_t offset_of(int64_t position, const tn_shape *shape, const int64_t *strides)
{
    int64_t offset = 0;
    for (int64_t axis = shape->rank; axis-- > 0 && position; position /= shape->sizes[axis])
        offset += position % shape->sizes[axis] * strides[axis];
    return offset;
}

static tn_status evaluate_view(evaluator *self, tn_node node, number *to, int64_t count)
{
    const number *from;
    TN_TRY(evaluate(self, node->inputs[0], &from));
    int64_t dense[TN_MAX_RANK] = {0}, strides[TN_MAX_RANK];
    find_strides(&node->inputs[0]->shape, dense);
    for (int axis = 0; axis < node->shape.rank; axis++) {
        strides[axis] = dense[node->kind == NODE_PERMUTE ? node->as.order[axis] : axis];
        if (node->kind == NODE_SLICE) {
            from += node->as.slice->start[axis] * strides[axis];
            strides[axis] *= node->shape.sizes[axis] == 1 ? 0 : node->as.slice->step[axis];
        }
    }
    for (int64_t i = 0; i < count; i++)
        to[i] = from[offset_of(i, &node->shape, strides)];
    return TN_OK;
}

static tn_status evaluate_concat(evaluator *self, tn_node node, number *to)
{
    int64_t strides[TN_MAX_RANK] = {0}, start = 0;
    find_strides(&node->shape, strides);
    for (uint32_t i = 0; i < node->input_count; i++) {
        const tn_shape *shape = &node->inputs[i]->shape;
        const number *from;
        TN_TRY(evaluate(self, node->inputs[i], &from));
        for (int64_t at = tn_shape_elements(*shape); at-- > 0;)
            to[start + offset_of(at, shape, strides)] = from[at];
        start += shape->sizes[node->as.axis] * strides[node->as.axis];
    }
    return TN_OK;
}

/* Not of floats, whose sums depend on their order. */
static tn_status evaluate_reduction(evaluator *self, tn_node node, number *to, int64_t count)
{
    static const tn_code codes[] = {TN_CODE_ADD, TN_CODE_MULTIPLY, TN_CODE_MIN, TN_CODE_MAX};
    static const int64_t neutral[] = {0, 1, INT64_MAX, INT64_MIN};
    tn_node x = node->inputs[0]->inputs[0];
    tn_method method = node->inputs[0]->as.op->attributes.method;
    if (tn_type_is_float(x->type) || method > TN_METHOD_MAX)
        return TN_UNSUPPORTED;
    const number *from;
    TN_TRY(evaluate(self, x, &from));
    int64_t strides[TN_MAX_RANK] = {0};
    find_strides(&node->shape, strides);
    for (int64_t i = 0; i < count; i++)
        to[i].integer = neutral[method];
    for (int64_t at = tn_shape_elements(x->shape); at-- > 0;) {
        number *result = &to[offset_of(at, &x->shape, strides)];
        combine_integers(codes[method], result->integer, from[at].integer, &result->integer);
        *result = narrowed(*result, node->type);
    }
    return TN_OK;
}

static tn_status evaluate_gather(evaluator *self, tn_node node, number *to, int64_t count)
{
    const tn_node *operands = node->inputs[0]->inputs;
    const number *from, *indices;
    TN_TRY(evaluate(self, operands[0], &from));
    TN_TRY(evaluate(self, operands[1], &indices));
    int64_t length = operands[0]->shape.sizes[1], picks = node->shape.sizes[1];
    for (int64_t i = 0, inner = node->shape.sizes[2]; i < count; i++) {
        int64_t index = indices[i / inner % picks].integer;
        if (index < 0 || index >= length)
            return TN_UNSUPPORTED;
        to[i] = from[(i / inner / picks * length + index) * inner + i % inner];
    }
    return TN_OK;
}

static tn_status fill_in(evaluator *self, tn_node node, number *to, int64_t count)
{
    switch (node->kind) {
    case NODE_CONSTANT:
        tn_convert(to, number_type(node->type), node->as.data, node->type, (size_t)count);
        return TN_OK;
    case NODE_FILL:
    case NODE_INDEX:
        for (int64_t i = 0; i < count; i++)
            to[i].integer = node->kind == NODE_FILL ? node->as.instruction.immediate.integer : i;
        return TN_OK;
    case NODE_ELEMENTWISE:
        return evaluate_elementwise(self, node, to, count);
    case NODE_PERMUTE:
    case NODE_BROADCAST:
    case NODE_SLICE:
        return evaluate_view(self, node, to, count);
    case NODE_CONCAT:
        return evaluate_concat(self, node, to);
    default:
        if (node->kind == NODE_RESULT && primitive_behind(node, TN_OP_REDUCE))
            return evaluate_reduction(self, node, to, count);
        return node->kind == NODE_RESULT && primitive_behind(node, TN_OP_GATHER)
                   ? evaluate_gather(self, node, to, count)
                   : TN_UNSUPPORTED;
    }
}

static tn_status evaluate(evaluator *self, tn_node node, const number **result)
{
    while (node->kind == NODE_RESHAPE || node->kind == NODE_IDENTITY)
        node = node->inputs[0];
    int64_t count = tn_shape_elements(node->shape);
    self->elements += count + 1;
    bool is_plain = node->type == TN_F32 || node->type == TN_F64 || node->type == TN_I32 ||
                    node->type == TN_I64 || node->type == TN_BOOL;
    if (!is_plain || self->elements > MOST_ELEMENTS || self->depth == MOST_DEPTH)
        return TN_UNSUPPORTED;
    number *made = ARENA_NEW(&self->pool, number, (size_t)count);
    TRY_ALLOC(*result = made);
    self->depth++;
    tn_status status = fill_in(self, node, made, count);
    self->depth--;
    return status;
}

tn_status tn_node_evaluate(tn_node node, void *data, size_t bytes)
{
    TN_TRY(tn_graph_status(tn_node_graph(node)));
    size_t count = (size_t)tn_shape_elements(node->shape);
    REQUIRE(bytes == count * tn_type_size(node->type) && (data || !bytes),
            "the data is NULL, or its size is not that of %s%s", tn_type_name(node->type),
            SHAPE_TEXT(node->shape));
    USE_DEFAULT_FLOAT_MODE();
    evaluator self = {0};
    const number *values;
    tn_status status = evaluate(&self, node, &values);
    if (status == TN_OK)
        tn_convert(data, node->type, values, number_type(node->type), count);
    arena_free(&self.pool);
    return status == TN_UNSUPPORTED ? FAIL(status, "only a plan can compute the node") : status;
}
