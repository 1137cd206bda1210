/* Recognises softmax(scale * q k' + masks) v, from the last product backwards.
 *
 * Reshapes on the way keep the order of the rows, so only the masks give the batch a shape. */
#include "graph/recognize.h"

#include <math.h>

enum {
    MOST_MASKS = 8,
    /* From this many rows on, scores that are that much narrower than the queries and the result
     * together are cheaper to store than the primitive's tiles are to fill. */
    MANY_ROWS = 128,
    NARROW_SCORES = 16,
};

typedef struct spelled_attention {
    trail path;
    tn_type type; /* of the result */
    int64_t keys;
    tn_node guarded;      /* rows in which this is only -infinity are made zero; or NULL */
    tn_shape guard_shape; /* of the probabilities where that happens */
    bool zeroes_nan;      /* probabilities that are NaN are made zero */
    tn_node softmax;      /* its result */
    tn_node scores;       /* as the softmax gets them */
    tn_node row_scaling;  /* a product or quotient of the scores and one value for each row */
    int scores_side;      /* which of its inputs they are */
    tn_node product;      /* of the queries and the keys */
    double scale;
    score_mask masks[MOST_MASKS];
    size_t mask_count;
} spelled_attention;

static tn_node skip_transparent(spelled_attention *s, tn_node x)
{
    while ((x->kind == NODE_RESHAPE || is_harmless_cast(x, s->type)) && bypass(&s->path, x))
        x = x->inputs[0];
    return x;
}

/* What x is the maximum or the sum of along the last axis, or NULL. */
static tn_node reduced(tn_node x, tn_method method)
{
    tn_node op = primitive_behind(x, TN_OP_REDUCE);
    bool matches = op && op->as.op->attributes.method == method &&
                   op->as.op->attributes.axes == 1U << (x->shape.rank - 1);
    return matches ? op->inputs[0] : NULL;
}

/* ---- Between the first product and the softmax ---------------------------------------------- */

static bool match_scores(spelled_attention *s, tn_node x, double factor);

/* Whether x's shape can be that of the scores, given the masks so far. */
static bool fits_masks(const spelled_attention *s, tn_node x)
{
    tn_shape first = s->mask_count ? s->masks[0].shape : x->shape;
    return x->shape.rank >= 2 && last_size(x) == s->keys &&
           x->shape.sizes[x->shape.rank - 2] == first.sizes[first.rank - 2];
}

static bool match_masked(spelled_attention *s, tn_node x, int side, double factor, score_mask mask)
{
    if (s->mask_count == MOST_MASKS || s->row_scaling || !fits_masks(s, x))
        return false;
    mask.shape = x->shape;
    mask.type = x->type;
    s->masks[s->mask_count++] = mask;
    return match_scores(s, x->inputs[side], factor);
}

/* A factor that is only known in a run, such as a learned temperature, goes on the queries. */
static bool match_row_scaling(spelled_attention *s, tn_node x, int side, double factor)
{
    if (s->row_scaling || !fits_masks(s, x) ||
        (s->mask_count && !tn_shape_equal(x->shape, s->masks[0].shape)))
        return false;
    s->row_scaling = x;
    s->scores_side = side;
    return last_size(look_through(&s->path, x->inputs[1 - side])) == 1 &&
           match_scores(s, x->inputs[side], factor);
}

/* Whether x is scores less their maximum, which changes no softmax that follows at once. */
static bool subtracts_maximum(spelled_attention *s, tn_node x)
{
    if (s->mask_count || s->row_scaling || !is_instruction(x, TN_CODE_SUBTRACT) ||
        last_size(x) != s->keys)
        return false;
    tn_node maximum = look_through(&s->path, x->inputs[1]);
    if (maximum->kind == NODE_IDENTITY && maximum->gradient == zero_gradient &&
        bypass(&s->path, maximum))
        maximum = maximum->inputs[0];
    return reduced(maximum, TN_METHOD_MAX) == x->inputs[0] && bypass(&s->path, maximum);
}

/* Tries an instruction with the scores as its input `side`. */
static bool match_instruction(spelled_attention *s, tn_node x, int side, double factor)
{
    tn_code code = x->as.instruction.code;
    double value;
    if (side == 0 && subtracts_maximum(s, x))
        return match_scores(s, x->inputs[0], factor);
    if (code == TN_CODE_ADD || (code == TN_CODE_SUBTRACT && side == 0))
        return match_masked(s, x, side, factor,
                            (score_mask){.node = x->inputs[1 - side],
                                         .value = code == TN_CODE_ADD ? factor : -factor});
    if (code == TN_CODE_MULTIPLY || (code == TN_CODE_DIVIDE && side == 0))
        return match_row_scaling(s, x, side, factor);
    return code == TN_CODE_WHERE && side > 0 &&
           find_number(&s->path, x->inputs[3 - side], &value) &&
           hides_score(factor * value, x->type) &&
           match_masked(s, x, side, factor,
                        (score_mask){.node = x->inputs[0],
                                     .overwrites = true,
                                     .keeps_if = side == 1,
                                     .value = factor * value});
}

/* The softmax gets x times `factor`, and the masks so far. */
static bool match_scores(spelled_attention *s, tn_node x, double factor)
{
    x = skip_transparent(s, x);
    tn_node inner = unscaled(&s->path, x, &factor);
    if (inner)
        return match_scores(s, inner, factor);
    if (!bypass(&s->path, x))
        return false;
    s->scale = factor;
    if ((s->product = primitive_behind(x, TN_OP_MATMUL)))
        return last_size(x) == s->keys;
    size_t bypassed = s->path.count, masks = s->mask_count;
    tn_node row_scaling = s->row_scaling;
    for (uint32_t side = 0; x->kind == NODE_ELEMENTWISE && side < x->input_count; side++) {
        if (match_instruction(s, x, (int)side, factor))
            return true;
        s->path.count = bypassed;
        s->mask_count = masks;
        s->row_scaling = row_scaling;
    }
    return false;
}

/* ---- Between the softmax and the last product ----------------------------------------------- */

/* Matches where(is_nan(p), 0, p) and where(max(x) == -infinity, 0, p), and gives p or NULL. */
static tn_node match_guard(spelled_attention *s, tn_node x)
{
    if (!is_number(&s->path, x->inputs[1], 0) || !bypass(&s->path, x))
        return NULL;
    tn_node p = x->inputs[2], test = look_through(&s->path, x->inputs[0]);
    if (is_instruction(test, TN_CODE_NOT)) {
        test = test->inputs[0];
        s->zeroes_nan =
            is_instruction(test, TN_CODE_EQUAL) && test->inputs[0] == p && test->inputs[1] == p;
        return s->zeroes_nan ? p : NULL;
    }
    if (!is_instruction(test, TN_CODE_EQUAL) || !is_number(&s->path, test->inputs[1], -INFINITY))
        return NULL;
    tn_node guarded = reduced(test->inputs[0], TN_METHOD_MAX);
    /* Without a mask, ONNX's function for Attention still guards one of zeros. */
    s->guarded = guarded && is_number(&s->path, guarded, 0) ? NULL : guarded;
    s->guard_shape = x->shape;
    return guarded ? p : NULL;
}

/* Whether the guard takes the maximum of the scores, or of their only mask. */
static bool guards_empty_rows(const spelled_attention *s)
{
    trail unused = {0};
    if (tn_shape_equal(s->guarded->shape, s->guard_shape) &&
        under_reshapes(s->guarded) == under_reshapes(s->scores))
        return last_size(s->guarded) == s->keys;
    const score_mask *mask = &s->masks[0];
    return s->mask_count == 1 && !mask->overwrites && mask->value > 0 &&
           tn_shape_equal(mask->shape, s->guard_shape) &&
           look_through(&unused, mask->node) == look_through(&unused, s->guarded);
}

/* What x is the softmax of, or NULL. One that is spelled out has to subtract the maximum, as it
 * would otherwise overflow where the primitive does not. */
static tn_node softmax_operand(spelled_attention *s, tn_node x)
{
    tn_node softmax = primitive_behind(x, TN_OP_SOFTMAX);
    if (softmax || !is_instruction(x, TN_CODE_DIVIDE))
        return softmax ? softmax->inputs[0] : NULL;
    tn_node weights = x->inputs[0], sum = look_through(&s->path, x->inputs[1]);
    tn_node summed = reduced(sum, TN_METHOD_SUM);
    if (!summed || look_through(&s->path, summed) != weights ||
        !is_instruction(weights, TN_CODE_EXP) || !bypass(&s->path, sum) ||
        !bypass(&s->path, weights))
        return NULL;
    tn_node shifted = skip_transparent(s, weights->inputs[0]);
    return subtracts_maximum(s, shifted) ? shifted : NULL;
}

static bool match_probabilities(spelled_attention *s, tn_node x)
{
    x = skip_transparent(s, x);
    if (is_instruction(x, TN_CODE_WHERE)) {
        if (!(x = match_guard(s, x)))
            return false;
        x = skip_transparent(s, x);
    }
    if (!(s->scores = softmax_operand(s, x)) || last_size(x) != s->keys || !bypass(&s->path, x))
        return false;
    s->softmax = x;
    return match_scores(s, s->scores, 1) && (!s->guarded || guards_empty_rows(s));
}

/* ---- The operands --------------------------------------------------------------------------- */

/* A list of matrices, each of which stands for `repeats` neighbours in its product's batch. */
typedef struct operand {
    tn_node node;
    tn_type type; /* that its values are rounded to */
    bool is_transposed;
    int64_t repeats;
} operand;

static int64_t matrix_count(tn_shape shape)
{
    return shape_span(shape, 0, shape.rank - 2);
}

static bool keeps_matrices(tn_node view)
{
    tn_shape to = view->shape, from = view->inputs[0]->shape;
    return from.rank >= 2 && last_size(view) == last_size(view->inputs[0]) &&
           to.sizes[to.rank - 2] == from.sizes[from.rank - 2];
}

static bool only_transposes(tn_node permute)
{
    for (int axis = 0; axis < permute->shape.rank - 2; axis++)
        if (permute->as.order[axis] != axis)
            return false;
    return true;
}

/* Whether the copies that a broadcast makes of each matrix follow each other. */
static bool repeats_in_place(tn_node broadcast)
{
    bool has_stretched = false;
    for (int axis = 0; axis < broadcast->shape.rank - 2; axis++) {
        int64_t before = broadcast->inputs[0]->shape.sizes[axis];
        if (has_stretched && before > 1)
            return false;
        has_stretched |= before != broadcast->shape.sizes[axis];
    }
    return keeps_matrices(broadcast);
}

/* Takes one step towards where the operand is stored, if there is one. */
static bool peel(trail *path, operand *o, bool may_repeat)
{
    tn_node x = o->node;
    operand next = *o;
    if (x->kind == NODE_PERMUTE && only_transposes(x))
        next.is_transposed = !o->is_transposed;
    else if (x->kind == NODE_BROADCAST && may_repeat && repeats_in_place(x))
        next.repeats *= matrix_count(x->shape) / matrix_count(x->inputs[0]->shape);
    else if (cast_source(x) && x->type == o->type && holds_type(x->type, x->inputs[0]->type))
        next.type = x->inputs[0]->type;
    else if (!(x->kind == NODE_RESHAPE && keeps_matrices(x)) &&
             !(cast_source(x) && x->type == o->type && holds_type(x->inputs[0]->type, x->type)))
        return false;
    if (!bypass(path, x))
        return false;
    next.node = x->inputs[0];
    *o = next;
    return true;
}

/* Looks through transposes, repeats, casts and, with `scale`, factors, each of which would be a
 * copy to keep for the gradient. */
static operand find_operand(trail *path, tn_node x, bool may_repeat, double *scale)
{
    operand o = {x, x->type, .repeats = 1};
    for (;;) {
        /* A factor may be what brings the values into the range of f16. */
        bool may_scale = scale && (o.type != TN_F16 || o.node->type == TN_F16);
        tn_node inner = may_scale ? unscaled(path, o.node, scale) : NULL;
        if (inner)
            o.node = inner;
        else if (!peel(path, &o, may_repeat))
            return o;
    }
}

static tn_node matrices_of(operand o, tn_type type)
{
    tn_node x = tn_cast(tn_cast(o.node, o.type), type);
    return o.is_transposed ? tn_transpose(x, -1, -2) : x;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* Keys or values for scores of that shape, with a head for every `group` of theirs. */
static tn_node memory_of(operand o, tn_type type, tn_shape shape, int64_t group)
{
    tn_node x = matrices_of(o, type);
    if (graph_failed(x->graph))
        return x;
    shape.sizes[shape.rank - 2] = x->shape.sizes[x->shape.rank - 2];
    shape.sizes[shape.rank - 1] = last_size(x);
    if (shape.rank > 2)
        shape.sizes[shape.rank - 3] /= group;
    if (o.repeats > group) {
        tn_shape once =
            TN_SHAPE(matrix_count(x->shape), 1, shape.sizes[shape.rank - 2], last_size(x));
        x = tn_broadcast(tn_reshape(x, once), shape_with(once, 1, o.repeats / group));
    }
    return tn_reshape(x, shape);
}

static tn_type wider_type(tn_type a, tn_type b)
{
    return holds_type(a, b) ? a : holds_type(b, a) ? b : TN_F32;
}

/* ---- The primitive -------------------------------------------------------------------------- */

static tn_shape shape_of_scores(const spelled_attention *s, tn_node last_product)
{
    if (s->mask_count || s->row_scaling)
        return s->mask_count ? s->masks[0].shape : s->row_scaling->shape;
    tn_shape first = s->product->as.op->results[0]->shape, last = last_product->inputs[0]->shape;
    return matrix_count(first) > matrix_count(last) ? first : last;
}

static tn_node scale_rows(spelled_attention *s, tn_node q)
{
    tn_node factor = look_through(&s->path, s->row_scaling->inputs[1 - s->scores_side]);
    tn_node wide = widen(q);
    factor = tn_cast(factor, wide->type);
    bool divides = is_instruction(s->row_scaling, TN_CODE_DIVIDE);
    return tn_cast((divides ? tn_divide : tn_multiply)(wide, factor), q->type);
}

/* NULL if the matrices of the two products do not line up. */
static tn_node build_attention(spelled_attention *s, tn_node last_product)
{
    BEGIN_SOURCE(last_product->graph, "attention");
    tn_shape shape = shape_of_scores(s, last_product);
    const tn_node memory[] = {s->product->inputs[1], last_product->inputs[1]};
    int64_t group = shape.rank > 2 ? shape.sizes[shape.rank - 3] : 1;
    operand q = find_operand(&s->path, s->product->inputs[0], false, &s->scale), kv[2];
    tn_type type = wider_type(s->type, q.type);
    for (int i = 0; i < 2; i++) {
        if (matrix_count(shape) % matrix_count(memory[i]->shape) != 0)
            return NULL;
        kv[i] = find_operand(&s->path, memory[i], true, i == 0 ? &s->scale : NULL);
        kv[i].repeats *= matrix_count(shape) / matrix_count(memory[i]->shape);
        group = common_divisor(group, kv[i].repeats);
        type = wider_type(type, kv[i].type);
    }
    kv[0].is_transposed = !kv[0].is_transposed;

    joined_masks joined = join_masks(&s->path, s->masks, s->mask_count, shape);
    /* Exporters widen f16 values only for the last product, which would copy a whole cache. The
     * scores have been rounded to that type already. */
    if (joined.options.length && q.type == s->product->inputs[0]->type && kv[0].type == q.type &&
        kv[1].type == q.type)
        type = q.type;
    joined.options.scale = s->scale;
    joined.options.flags |= s->zeroes_nan || s->guarded ? 0 : TN_ATTENTION_NAN_IF_EMPTY;
    tn_node queries = tn_reshape(matrices_of(q, type), shape_with(shape, (int)shape.rank - 1, -1));
    if (s->row_scaling)
        queries = scale_rows(s, queries);
    if (joined.has_scores)
        queries = zero_unless(joined.has_scores, queries);
    tn_node keys = memory_of(kv[0], type, shape, group);
    return tn_attention(queries, keys, memory_of(kv[1], type, shape, group), joined.mask,
                        &joined.options);
}

/* Whether an earlier product has the same probabilities. Each primitive would make them anew. */
static bool is_second_reader(const spelled_attention *s)
{
    const tn_graph *graph = s->softmax->graph;
    for (size_t id = s->softmax->id; id < graph->nodes.count; id++)
        if (saved_by_match(graph->nodes.items[id]) == s->softmax)
            return true;
    return false;
}

/* A gate over a few experts or prototypes has the form of attention, but none of its cost. */
static bool is_gate(const spelled_attention *s, tn_node last_product)
{
    tn_shape p = last_product->inputs[0]->shape;
    int64_t width = last_size(s->product->inputs[0]) + last_size(last_product->inputs[1]);
    return p.sizes[p.rank - 2] >= MANY_ROWS && s->keys <= width / NARROW_SCORES;
}

tn_node recognize_attention(tn_node product)
{
    tn_node op = primitive_behind(under_reshapes(product), TN_OP_MATMUL);
    if (!op || !tn_type_is_float(product->type))
        return product;
    USE_DEFAULT_FLOAT_MODE();
    spelled_attention s = {.type = product->type, .keys = last_size(op->inputs[0])};
    if (!match_probabilities(&s, op->inputs[0]) || is_second_reader(&s) || is_gate(&s, op))
        return product;
    tn_node y = build_attention(&s, op);
    return y ? replace_spelled_out(&s.path, product, y, s.softmax) : product;
}
