/* Gives the operands of a case their strides and their places in its image. */
#include "case.h"

enum { GUARD_BYTES = 512 };

/* What is decided once for a whole case. */
typedef struct planner {
    check_case *c;
    bool channels_last;
    int64_t unit; /* offsets and padding are multiples of it */
} planner;

static void swap(uint32_t *a, uint32_t *b)
{
    uint32_t held = *a;
    *a = *b;
    *b = held;
}

/* The axes from the outermost in memory inwards. */
static void choose_order(const planner *p, layout_style style, uint32_t rank, uint32_t *order)
{
    dice *d = &p->c->dice;
    for (uint32_t axis = 0; axis < TN_MAX_RANK; axis++)
        order[axis] = axis;
    if (style == LAYOUT_ROW_MAJOR || rank < 2)
        return;
    if (style == LAYOUT_ANY && chance(d, 40)) {
        for (uint32_t axis = 1; axis < rank; axis++)
            swap(&order[axis], &order[roll(d, 0, axis)]);
    } else if (rank >= 4 && p->channels_last) {
        bool keeps_order = chance(d, 10);
        for (uint32_t axis = 1; !keeps_order && axis + 1 < rank; axis++)
            swap(&order[axis], &order[axis + 1]);
    } else if (chance(d, p->c->op.kind == TN_OP_MATMUL ? 45 : 15)) {
        swap(&order[rank - 2], &order[rank - 1]);
    }
}

/* Sets the strides and the offset, and returns the elements that the storage needs. */
static int64_t choose_strides(const planner *p, operand *x, layout_style style)
{
    dice *d = &p->c->dice;
    tn_operand *view = &x->view;
    uint32_t order[TN_MAX_RANK];
    choose_order(p, style, view->rank, order);
    bool odd = style == LAYOUT_ANY && chance(d, 70);
    bool stretches = style != LAYOUT_ROW_MAJOR && !x->is_output && !x->alias &&
                     chance(d, x->broadcasts ? 50
                               : odd         ? 12
                                             : 0);
    int64_t span = 1, most = 3 * tn_operand_elements(view) + 1000, inside = 1;
    for (uint32_t i = view->rank; i-- > 0;) {
        int64_t size = view->shape[order[i]], *stride = &view->strides[order[i]];
        int64_t outside = tn_operand_elements(view) / inside;
        inside *= size;
        if (stretches && chance(d, 55)) {
            *stride = 0;
            continue;
        }
        int64_t padded = span == 1 ? roll(d, 2, 3) : span + p->unit * roll(d, 1, 5);
        if (odd && chance(d, span == 1 ? 15 : 35) && padded * outside <= most)
            span = padded;
        *stride = span;
        if (odd && chance(d, 15)) {
            *stride = -span;
            view->offset += (size - 1) * span;
        }
        span *= size;
    }
    int64_t lead = style != LAYOUT_ROW_MAJOR && chance(d, 30) ? p->unit * roll(d, 1, 9) : 0;
    view->offset += lead;
    return lead + span;
}

static layout_style style_for(const check_case *c, const operand *x)
{
    uint64_t needs = x->is_output ? TN_FEATURE_STRIDED_OUTPUTS : TN_FEATURE_STRIDED_INPUTS;
    if (x->alias)
        needs |= TN_FEATURE_STRIDED_OUTPUTS;
    return may_use(c, needs) && !x->view.expr ? c->layout : LAYOUT_ROW_MAJOR;
}

/* An earlier operand whose storage `x` can continue, as two slices of one tensor do. */
static operand *find_neighbour(check_case *c, const operand *x)
{
    for (operand *other = c->operands; !x->alias && other < x; other++)
        if (other->holder == other && !other->alias && other->view.type == x->view.type &&
            other->is_output == x->is_output && other->view.flags == x->view.flags)
            return other;
    return NULL;
}

static void give_storage(const planner *p, operand *x)
{
    check_case *c = p->c;
    if (x->is_output && x->alias) {
        x->view = x->alias->view;
        x->holder = x->alias;
        return;
    }
    layout_style style = style_for(c, x);
    int64_t extent = choose_strides(p, x, style);
    if (x->view.flags & TN_OPERAND_INDEX && style == LAYOUT_ANY)
        x->view.offset -= 3 * p->unit; /* padding counts from before the start */
    if (x->view.expr || x->view.flags & TN_OPERAND_INDEX)
        return;
    operand *neighbour = find_neighbour(c, x);
    x->holder = neighbour && style != LAYOUT_ROW_MAJOR && chance(&c->dice, 15) ? neighbour : x;
    x->view.offset += x->holder->extent;
    x->holder->extent += (extent + p->unit - 1) / p->unit * p->unit;
    x->view.storage = (uint64_t)(x->holder - c->operands) + 1;
}

static int64_t round_up(int64_t bytes, int64_t multiple)
{
    return (bytes + multiple - 1) / multiple * multiple;
}

/* Bindings are mostly no better aligned than the device asked for. */
static void place_storages(check_case *c)
{
    uint32_t second_buffer_from = roll(&c->dice, 1, c->operand_count);
    for (uint32_t i = 0; i < c->operand_count; i++) {
        operand *x = &c->operands[i];
        if (x->holder != x)
            continue;
        if (i >= second_buffer_from && c->bytes && !c->split)
            c->split = c->bytes = round_up(c->bytes + GUARD_BYTES, 4096);
        int64_t element = (int64_t)tn_type_size(x->view.type);
        int64_t alignment = c->device.alignment > element ? c->device.alignment : element;
        x->start = round_up(c->bytes + GUARD_BYTES, alignment > 256 ? alignment : 256);
        if (!c->aligned)
            x->start += alignment * roll(&c->dice, 0, 3);
        c->bytes = x->start + x->extent * element + GUARD_BYTES;
    }
    c->bytes = round_up(c->bytes, 4096);
    if (!c->split)
        c->split = c->bytes;
}

void lay_out(check_case *c)
{
    planner p = {.c = c, .unit = c->aligned ? 8 : 1};
    p.channels_last = chance(&c->dice, may_use(c, TN_FEATURE_CHANNELS_LAST) ? 80 : 40) &&
                      c->op.kind != TN_OP_MATMUL;
    for (uint32_t i = 0; i < c->operand_count; i++)
        give_storage(&p, &c->operands[i]);
    place_storages(c);
}

bool walk_on(walk *w)
{
    const tn_operand *view = &w->operand->view;
    int64_t element = (int64_t)tn_type_size(view->type);
    if (w->count++ == 0) {
        w->byte = w->operand->holder->start + view->offset * element;
        return true;
    }
    for (uint32_t axis = view->rank; axis-- > 0;) {
        w->byte += view->strides[axis] * element;
        if (++w->coordinates[axis] < view->shape[axis])
            return true;
        w->byte -= view->strides[axis] * element * view->shape[axis];
        w->coordinates[axis] = 0;
    }
    return false;
}
