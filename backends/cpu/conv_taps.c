/* Sums a convolution's tiles tap by tap, without a padded copy and without multiplying by zeros. */
#include "conv_taps.h"

enum { FEWEST_CHANNELS = 64 }; /* each tap costs a pass over the sums */

static const double most_inside =
    0.9; /* the share of all taps, above which skipping gains little */

/* The outputs along an axis at which a tap is inside the image. */
static interval outputs_inside(const sliding_axis *axis, int64_t tap)
{
    return steps_inside(input_position(axis, 0, tap), axis->stride, axis->outputs, axis->inputs);
}

bool suits_single_taps(const conv_product *conv)
{
    const tn_op *op = conv->product.kernel.op;
    const tn_operand *x = op->inputs[0];
    if (op->kind != TN_OP_CONV || op->inputs[1]->shape[1] < FEWEST_CHANNELS)
        return false;
    double inside = 1;
    for (const sliding_axis *axis = conv->axes; axis < conv->axes + SLIDING_AXES; axis++) {
        int64_t count = 0;
        for (int64_t tap = 0; tap < axis->taps; tap++)
            count += outputs_inside(axis, tap).end - outputs_inside(axis, tap).first;
        inside *= (double)count / (double)(axis->taps * axis->outputs);
    }
    /* Channels that are far apart are read slowly, which only a large saving repays. */
    return inside <= (x->strides[1] == 1 ? most_inside : most_inside / 2);
}

void plan_single_taps(conv_product *conv)
{
    cpu_product *product = &conv->product;
    const int64_t rows = product->tiles.tile_rows;
    conv->tap_sums = reserve_per_worker(
        &product->kernel, rows * product->tile_pitch * value_size(product->left.matrix.type));
    conv->tap_places = reserve_per_worker(&product->kernel, rows * (int64_t)sizeof(int64_t));
}

/* Lists the area's rows at which a tap is inside: where it lies in x, and where their sums do. */
static int64_t list_rows(const conv_product *conv, region area, int64_t tap, int64_t pitch,
                         int64_t *sources, int64_t *places)
{
    const tn_operand *x = &conv->x;
    const sliding_axis *axes = conv->axes, *last = &axes[SLIDING_AXES - 1];
    const int64_t taps[] = {tap / last->taps / axes[1].taps, tap / last->taps % axes[1].taps,
                            tap % last->taps};
    const interval inside = outputs_inside(last, taps[2]);
    int64_t count = 0;
    for (int64_t line = area.row / last->outputs; line * last->outputs < area.row + area.rows;
         line++) {
        const int64_t plane = line / axes[1].outputs, first = line * last->outputs - area.row;
        const int64_t outer = input_position(&axes[0], plane % axes[0].outputs, taps[0]);
        const int64_t middle = input_position(&axes[1], line % axes[1].outputs, taps[1]);
        if (outer < 0 || outer >= axes[0].inputs || middle < 0 || middle >= axes[1].inputs)
            continue;
        const int64_t start = plane / axes[0].outputs * x->strides[0] + outer * x->strides[2] +
                              middle * x->strides[3];
        for (int64_t i = larger(inside.first, -first); i < smaller(inside.end, area.rows - first);
             i++, count++) {
            sources[count] = start + input_position(last, i, taps[2]) * x->strides[x->rank - 1];
            places[count] = (first + i) * pitch;
        }
    }
    return count;
}

/* The sums of one tap, for the listed rows. */
static void multiply_tap(const cpu_job *job, char *memory, int64_t group, region area, int64_t tap,
                         int64_t rows, tile sums)
{
    const conv_product *conv = job->state;
    const cpu_product *product = &conv->product;
    const tn_operand *x = &conv->x;
    const int64_t channels = job->launch->op->inputs[1]->shape[1];
    const char *base = factor_address(job, &product->left, group);
    const cpu_view by_channel = {1, {channels}, {x->strides[1]}};
    int64_t *depth_offsets = (int64_t *)(memory + product->depth_offsets);
    for (int64_t channel = 0, steps; channel < channels; channel += steps) {
        const int64_t depth = tap * channels + channel;
        const int64_t end = smaller((tap + 1) * channels, band_end(&product->packed, depth));
        steps = even_share(end - depth, product->block_depth, 1);
        view_offsets(&by_channel, channel, steps, depth_offsets);
        panel_product call = {.left = element_at(base, x->type, x->offset),
                              .row_offsets = (int64_t *)(memory + product->row_offsets),
                              .depth_offsets = depth_offsets,
                              .earlier = channel == 0 ? (tile){0} : sums,
                              .target.result = sums,
                              .rows = rows,
                              .depth = steps};
        multiply_block(job, memory, group, area, (region){area.row, rows, depth, steps},
                       product->depth, &call);
    }
}

void sum_single_taps(const cpu_job *job, char *memory, int64_t group, region area, int64_t slice,
                     tile running, const sums_target *target)
{
    (void)slice;
    const conv_product *conv = job->state;
    const cpu_product *product = &conv->product;
    const tile own = {memory + conv->tap_sums, product->tile_pitch};
    int64_t *sources = (int64_t *)(memory + product->row_offsets);
    int64_t *places = (int64_t *)(memory + conv->tap_places);
    tile_clear(running, conv->x.type, area.rows, area.width);
    for (int64_t tap = 0; tap < conv->axes[0].taps * conv->axes[1].taps * conv->axes[2].taps;
         tap++) {
        const int64_t rows = list_rows(conv, area, tap, running.pitch, sources, places);
        if (rows == 0)
            continue;
        multiply_tap(job, memory, group, area, tap, rows, own);
        product->typed->add_at(running.data, places, own, rows, area.width);
    }
    store_tile(job, memory, area, running, target);
}
