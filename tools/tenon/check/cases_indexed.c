/* Cases for the ops that look rows up by index, and their gradients. */
#include "case.h"

#include <math.h>

/* The most that is added into one element, which a device may do one after another. */
enum { MOST_TERMS = 1 << 14 };

static int64_t at_most(int64_t size, int64_t most)
{
    return size < most ? size : most;
}

static void add_copied_output(check_case *c, operand *source, tn_shape shape)
{
    operand *y = add_output(c, source->view.type, shape, 1);
    y->exact = true;
    if (!maybe_specials(c, source, SPECIAL_ANY))
        maybe_epilogue(c, y, 20);
}

static void build_select(check_case *c)
{
    int64_t sizes[3];
    draw_sizes(c, sizes, 3, element_budget(c));
    int64_t samples = at_most(sizes[0], MOST_TERMS), buckets = sizes[1], width = sizes[2];
    bool batched = !sometimes(c, 35);
    tn_shape all = batched ? TN_SHAPE(samples, buckets * width) : TN_SHAPE(buckets * width);
    if (c->op.kind == TN_OP_SELECT) {
        operand *x = add_input(c, any_type(c), all);
        add_indices(c, FILL_INDICES, TN_SHAPE(samples), buckets);
        add_copied_output(c, x, TN_SHAPE(samples, width));
        return;
    }
    add_indices(c, FILL_INDICES, TN_SHAPE(samples), buckets);
    add_input(c, float_type(c), TN_SHAPE(samples, width));
    add_output(c, c->type, all, batched ? 1 : sqrt((double)samples))->adds = true;
}

/* A product's factors are near 1 or -1, so that it stays finite. Each of them rounds. */
static void add_scatter_operands(check_case *c, tn_shape table, tn_shape picked)
{
    c->op.method = sometimes(c, 60)
                       ? PICK(&c->dice, TN_METHOD_MIN, TN_METHOD_MAX, TN_METHOD_PRODUCT)
                       : TN_METHOD_REPLACE;
    operand *x =
        add_input(c, c->op.method == TN_METHOD_REPLACE ? any_type(c) : number_type(c), picked);
    operand *y = add_output(c, c->type, table, 1);
    y->adds = true;
    y->exact |= c->op.method != TN_METHOD_PRODUCT;
    if (c->op.method == TN_METHOD_PRODUCT) {
        x->data = (recipe){FILL_FACTORS, .spread = 0.5 / (double)picked.sizes[1]};
        y->scale = fmax(1, (double)picked.sizes[1] / (double)table.sizes[1] / 200);
    }
    if (maybe_specials(c, x, SPECIAL_ANY) || c->op.method != TN_METHOD_REPLACE ||
        !may_use(c, TN_FEATURE_ROW_PROLOGUES))
        return;
    const tn_operand whole = x->view;
    if (picked.sizes[2] % 2 == 0 && chance(&c->dice, 60)) {
        x->view.shape[x->view.rank++] = picked.sizes[2] / 2;
        x->view.shape[2] = 2;
    }
    if (!maybe_prologue(c, x, true))
        x->view = whole;
}

static void build_gather(check_case *c)
{
    int64_t sizes[3] = {1}, rows;
    bool has_outer_axis = sometimes(c, 40);
    draw_sizes(c, has_outer_axis ? sizes : sizes + 1, 2 + has_outer_axis, element_budget(c));
    int64_t outer = sizes[0], picks = at_most(sizes[1], MOST_TERMS), width = sizes[2];
    draw_sizes(c, &rows, 1, chance(&c->dice, 50) ? sizes[1] + 3 : 20);
    rows = at_most(rows, 2 * element_budget(c) / (outer * width) + 1);
    tn_shape table = TN_SHAPE(outer, rows, width), picked = TN_SHAPE(outer, picks, width);
    if (c->op.kind == TN_OP_GATHER) {
        operand *x = add_input(c, any_type(c), table);
        add_indices(c, FILL_INDICES, TN_SHAPE(picks), rows);
        add_copied_output(c, x, picked);
        return;
    }
    add_indices(c, FILL_INDICES, TN_SHAPE(picks), rows);
    if (c->op.kind == TN_OP_SCATTER) {
        add_scatter_operands(c, table, picked);
        return;
    }
    add_input(c, number_type(c), picked);
    add_output(c, c->type, table, sqrt((double)picks))->adds = true;
}

static void build_sparse_to_dense(check_case *c)
{
    tn_shape dense = draw_shape(c, 2);
    int64_t slots = at_most(PICK(&c->dice, 1, 3, 32, 33, 300), 2 * dense.sizes[1]);
    add_indices(c, FILL_LISTS, TN_SHAPE(dense.sizes[0], slots), dense.sizes[1]);
    operand *y = add_output(c, float_type(c), dense, 1);
    y->exact = true;
    maybe_epilogue(c, y, 15);
}

static void build_sparse_affine(check_case *c)
{
    tn_type type = float_type(c);
    tn_shape dense = draw_shape(c, 2);
    int64_t slots =
        c->size == SIZE_TINY ? roll(&c->dice, 1, 5) : PICK(&c->dice, 1, 7, 32, 32, 33, 70);
    int64_t samples = dense.sizes[0] = at_most(dense.sizes[0], 4 * MOST_TERMS / slots);
    int64_t width = dense.sizes[1], most_rows = 2 * element_budget(c) / width + 1;
    int64_t rows = at_most(PICK(&c->dice, 5, 64, 255, 768, 768, 5000, 40000), most_rows);
    tn_shape weights = TN_SHAPE(rows, width), lists = TN_SHAPE(samples, slots);

    bool forward = c->op.kind == TN_OP_SPARSE_AFFINE;
    operand *x = add_input(c, type, forward ? weights : dense);
    add_indices(c, FILL_LISTS, lists, rows);
    if (sometimes(c, 40))
        add_input(c, type, lists);
    else
        skip_input(c);
    double terms = (double)(forward ? slots : samples * slots);
    operand *y = add_output(c, type, forward ? dense : weights, sqrt(terms));
    if (forward)
        maybe_constant(c, x);
    else if (maybe_prologue(c, x, false))
        y->scale = fmax(y->scale, terms / 8);
    maybe_epilogue(c, y, 60);
}

const op_cases select_cases = {build_select, 18};
const op_cases select_backprop_cases = {build_select, 18};
const op_cases sparse_to_dense_cases = {build_sparse_to_dense, 18};
const op_cases gather_cases = {build_gather, 24};
const op_cases scatter_add_cases = {build_gather, 24};
const op_cases scatter_cases = {build_gather, 48};
const op_cases sparse_affine_cases = {build_sparse_affine, 30};
const op_cases sparse_affine_backprop_cases = {build_sparse_affine, 30};
