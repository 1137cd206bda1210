/* Matrix products, and Einsum as a chain of them. */
#include "onnx/op.h"

#include <string.h>

static tn_status matmul(onnx_call *call)
{
    return onnx_yield(call, tn_matmul(call->inputs[0], call->inputs[1]));
}

static tn_status gemm(onnx_call *call)
{
    tn_node a = call->inputs[0], b = call->inputs[1];
    bool has_rows = call->opset >= 29 ? onnx_rank(a) >= 1 : onnx_rank(a) == 2;
    REQUIRE(has_rows && onnx_rank(b) == 2, "it takes matrices, not %s and %s",
            tn_shape_format(tn_node_shape(a)).text, tn_shape_format(tn_node_shape(b)).text);
    uint32_t flags = (onnx_int(call, "transA", 0) && onnx_rank(a) > 1 ? TN_GEMM_TRANSPOSE_A : 0) |
                     (onnx_int(call, "transB", 0) ? TN_GEMM_TRANSPOSE_B : 0);
    return onnx_yield(call, tn_gemm(a, b, onnx_optional(call, 2), onnx_float(call, "alpha", 1),
                                    onnx_float(call, "beta", 1), flags));
}

/* ---- Einsum --------------------------------------------------------------------------------- */

/* Axes are labelled by characters from '@' to 127, so a set of labels is 64 bits. Those that "..."
 * stands for take the codes between 'Z' and 'a' and after 'z', counted from the right. */
typedef uint64_t label_set;
static const char ellipsis_labels[TN_MAX_RANK + 1] = "[\\]^_`{|";

typedef struct term {
    tn_node node;
    char labels[TN_MAX_RANK + 1];
} term;

static label_set bit_of(char label)
{
    return UINT64_C(1) << (label & 63);
}

static label_set set_of(const char *labels)
{
    label_set set = 0;
    while (*labels)
        set |= bit_of(*labels++);
    return set;
}

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

static tn_status add_label(char *labels, char label)
{
    size_t count = strlen(labels);
    TN_TRY(onnx_check_rank((int64_t)count + 1));
    labels[count] = label;
    return TN_OK;
}

static tn_status read_labels(const char *text, size_t length, int64_t hidden_axes, char *labels)
{
    for (size_t i = 0; i < length; i++) {
        if (is_letter(text[i])) {
            TN_TRY(add_label(labels, text[i]));
            continue;
        }
        REQUIRE(!strncmp(text + i, "...", 3), "the equation is malformed at '%s'", text + i);
        for (; hidden_axes > 0; hidden_axes--)
            TN_TRY(add_label(labels, ellipsis_labels[hidden_axes - 1]));
        i += 2;
    }
    return TN_OK;
}

static tn_status read_operand(const char **text, term *operand)
{
    size_t length = strcspn(*text, ",-");
    int64_t rank = onnx_rank(operand->node), hidden_axes = rank;
    for (size_t i = 0; i < length; i++)
        hidden_axes -= is_letter((*text)[i]);
    TN_TRY(read_labels(*text, length, hidden_axes, operand->labels));
    REQUIRE((int64_t)strlen(operand->labels) == rank, "'%.*s' does not fit an input of shape %s",
            (int)length, *text, tn_shape_format(tn_node_shape(operand->node)).text);
    *text += length;
    return TN_OK;
}

/* Without an arrow the result has the axes of "...", then the letters that occur once. */
static tn_status read_result(const char *text, const term *operands, size_t count, char *labels)
{
    label_set seen = 0, repeated = 0;
    for (size_t i = 0; i < count; i++)
        for (const char *label = operands[i].labels; *label; label++) {
            repeated |= seen & bit_of(*label);
            seen |= bit_of(*label);
        }
    int64_t hidden_axes = __builtin_popcountll(seen & set_of(ellipsis_labels));
    if (*text) {
        REQUIRE(!strncmp(text, "->", 2), "the equation has more terms than the node has inputs");
        TN_TRY(read_labels(text + 2, strlen(text + 2), hidden_axes, labels));
        REQUIRE(!(set_of(labels) & ~seen) &&
                    (size_t)__builtin_popcountll(set_of(labels)) == strlen(labels),
                "the result '%s' repeats a letter or has a new one", text + 2);
        return TN_OK;
    }
    TN_TRY(read_labels("...", 3, hidden_axes, labels));
    for (int code = 'A'; code <= 'z'; code++)
        if (is_letter((char)code) && seen & ~repeated & bit_of((char)code))
            TN_TRY(add_label(labels, (char)code));
    return TN_OK;
}

static void remove_label(term *from, size_t axis)
{
    memmove(from->labels + axis, from->labels + axis + 1, TN_MAX_RANK - axis);
}

/* A label that occurs twice selects the diagonal. */
static void take_diagonals(term *x)
{
    for (size_t axis = strlen(x->labels); axis-- > 0;) {
        int64_t first = strchr(x->labels, x->labels[axis]) - x->labels;
        if (first == (int64_t)axis)
            continue;
        tn_shape shape = tn_node_shape(x->node);
        tn_node positions = tn_range(tn_node_graph(x->node), TN_I32, shape.sizes[first], 0, 1);
        shape.sizes[axis] = 1;
        positions = tn_broadcast(onnx_along(positions, first, shape.rank), shape);
        x->node =
            onnx_remove_axis(tn_gather_elements(x->node, positions, (int)axis), (int64_t)axis);
        remove_label(x, axis);
    }
}

static void sum_all_but(term *x, label_set kept)
{
    tn_shape axes = {0};
    for (size_t axis = strlen(x->labels); axis-- > 0;)
        if (!(kept & bit_of(x->labels[axis]))) {
            axes.sizes[axes.rank++] = (int64_t)axis;
            remove_label(x, axis);
        }
    if (axes.rank)
        x->node = tn_reduce(x->node, TN_METHOD_SUM, axes, false);
}

/* Some of a term's labels, in its order, with their sizes. */
typedef struct group {
    char labels[TN_MAX_RANK + 1];
    tn_shape shape;
} group;

static int64_t size_of(const term *x, char label)
{
    const char *found = strchr(x->labels, label);
    return found ? tn_node_shape(x->node).sizes[found - x->labels] : 1;
}

static group select_group(const term *x, const term *other, label_set wanted)
{
    group selected = {{0}, {0}};
    for (const char *label = x->labels; *label; label++) {
        if (!(wanted & bit_of(*label)))
            continue;
        int64_t size = size_of(x, *label);
        selected.labels[selected.shape.rank] = *label;
        selected.shape.sizes[selected.shape.rank++] = size == 1 ? size_of(other, *label) : size;
    }
    return selected;
}

static tn_status join_groups(const group *const parts[3], group *joined)
{
    *joined = (group){{0}, {0}};
    for (int part = 0; part < 3; part++)
        for (int64_t i = 0; i < parts[part]->shape.rank; i++) {
            TN_TRY(add_label(joined->labels, parts[part]->labels[i]));
            joined->shape.sizes[joined->shape.rank++] = parts[part]->shape.sizes[i];
        }
    return TN_OK;
}

static tn_node arranged(const term *x, const char *labels)
{
    tn_shape order = {0};
    while (*labels)
        order.sizes[order.rank++] = strchr(x->labels, *labels++) - x->labels;
    return tn_permute(x->node, order);
}

/* x with one axis for each of three groups. */
static tn_status as_matrices(const term *x, const group *const parts[3], tn_node *matrices)
{
    group joined;
    TN_TRY(join_groups(parts, &joined));
    *matrices =
        tn_reshape(tn_broadcast(arranged(x, joined.labels), joined.shape),
                   TN_SHAPE(tn_shape_elements(parts[0]->shape), tn_shape_elements(parts[1]->shape),
                            tn_shape_elements(parts[2]->shape)));
    return TN_OK;
}

/* Multiplies b into a, summing over the labels that are not kept. */
static tn_status contract(term *a, term *b, label_set kept)
{
    label_set shared = set_of(a->labels) & set_of(b->labels);
    sum_all_but(a, kept | shared);
    sum_all_but(b, kept | shared);
    group batch = select_group(a, b, shared & kept), inner = select_group(a, b, shared & ~kept);
    group rows = select_group(a, b, ~shared), columns = select_group(b, a, ~shared), result;
    tn_node left, right;
    TN_TRY(as_matrices(a, (const group *[]){&batch, &rows, &inner}, &left));
    TN_TRY(as_matrices(b, (const group *[]){&batch, &inner, &columns}, &right));
    TN_TRY(join_groups((const group *[]){&batch, &rows, &columns}, &result));
    a->node = tn_reshape(tn_matmul(left, right), result.shape);
    memcpy(a->labels, result.labels, sizeof a->labels);
    return TN_OK;
}

static tn_status read_equation(onnx_call *call, term *operands, char *result)
{
    const Onnx__AttributeProto *attribute = onnx_attribute(call, "equation");
    REQUIRE(attribute, "attribute 'equation' is missing");
    char *equation = onnx_pool_alloc(call->pool, attribute->s.len + 1, 1);
    TRY_ALLOC(equation);
    for (size_t i = 0, length = 0; i < attribute->s.len; i++)
        if (attribute->s.data[i] != ' ')
            equation[length++] = (char)attribute->s.data[i];
    const char *text = equation;
    for (size_t i = 0; i < call->input_count; i++) {
        REQUIRE(i == 0 || *text++ == ',', "the equation has fewer terms than the node has inputs");
        operands[i].node = call->inputs[i];
        REQUIRE(operands[i].node, "its input %zu is left out", i);
        TN_TRY(read_operand(&text, &operands[i]));
    }
    return read_result(text, operands, call->input_count, result);
}

/* Whether a sum is an operand of a later product, so that 16 bits might overflow on the way. */
static bool has_inner_sums(const term *operands, size_t count, label_set result)
{
    return count > 2 ||
           (count == 2 && (set_of(operands[0].labels) ^ set_of(operands[1].labels)) & ~result);
}

static tn_status einsum(onnx_call *call)
{
    term operands[TN_MAX_OPERANDS] = {{0}};
    char result[TN_MAX_RANK + 1] = "";
    TN_TRY(read_equation(call, operands, result));
    tn_type type = tn_node_type(call->inputs[0]);
    bool widens =
        tn_type_is_float(type) && has_inner_sums(operands, call->input_count, set_of(result));
    for (size_t i = 0; i < call->input_count; i++) {
        take_diagonals(&operands[i]);
        if (widens)
            operands[i].node = tn_cast(operands[i].node, tn_type_widen(type));
    }
    for (size_t i = 1; i < call->input_count; i++) {
        label_set kept = set_of(result);
        for (size_t later = i + 1; later < call->input_count; later++)
            kept |= set_of(operands[later].labels);
        TN_TRY(contract(&operands[0], &operands[i], kept));
    }
    sum_all_but(&operands[0], set_of(result));
    return onnx_yield(call, tn_cast(arranged(&operands[0], result), type));
}

const onnx_op onnx_product_ops[] = {
    {"Einsum", 1, 1, TN_MAX_OPERANDS, .build = einsum},
    {"Gemm", 1, 2, 3, gemm, .matrix = 1},
    {"MatMul", 1, 2, 2, matmul, .matrix = 1},
    {0},
};
