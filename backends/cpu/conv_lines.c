/* Plans and sums Winograd's convolution along one axis. */
#include "conv_lines.h"

#include "patches.h"

#include <string.h>

enum {
    FEWEST_CHANNELS = 32,
    FEWEST_OUTPUTS = 96,    /* which repay transforming the filters */
    MOST_WEIGHTS = 1 << 21, /* transformed, they take twice as much scratch memory */
    TILE_BLOCKS = 48,
    TILE_WIDTH = 64,
    MANY_TILES =
        64, /* then wider ones are left for every thread, and transform patches less often */
    TASK_CHANNELS = 64, /* of the filters that a task transforms */
};

static const sliding_axis *line_of(const conv_product *conv)
{
    return &conv->axes[SLIDING_AXES - 1];
}

bool suits_lines(const conv_product *conv)
{
    const tn_op *op = conv->product.kernel.op;
    const tn_operand *weights = op->inputs[1];
    const sliding_axis *line = line_of(conv);
    for (const sliding_axis *axis = conv->axes; axis < line; axis++)
        if (axis->inputs != 1 || axis->outputs != 1 || axis->taps != 1 || axis->pad_before)
            return false;
    return op->kind == TN_OP_CONV && op->window->groups == 1 && weights->type != TN_F64 &&
           line->stride == 1 && line->taps >= FILTER_SIDE && line->outputs >= FEWEST_OUTPUTS &&
           line->dilation <= smaller(TILE_BLOCKS, line->outputs / BLOCK_AREA) &&
           weights->shape[0] >= GROUP && weights->shape[1] >= FEWEST_CHANNELS &&
           weights->shape[1] % GROUP == 0 && tn_operand_elements(weights) <= MOST_WEIGHTS;
}

/* These ignore the threads, as the blocks decide the rounding. */
void choose_line_tiles(conv_lines *conv)
{
    cpu_product *product = &conv->base.product;
    const int64_t rows = view_size(&product->left.matrix.rows);
    const int64_t columns = view_size(&product->right.matrix.columns);
    const int64_t unit = BLOCK_SIDE * line_of(&conv->base)->dilation;
    product->tiles = (cpu_grid){rows, columns, even_share(rows, BLOCK_SIDE * TILE_BLOCKS, unit),
                                smaller(columns, TILE_WIDTH)};
    if (grid_count(&product->tiles) >= MANY_TILES)
        product->tiles.tile_width = smaller(columns, 2 * TILE_WIDTH);
}

/* Toom and Cook's: the filter and the block are evaluated at these numbers and at infinity, and the
 * patch meets the polynomial that is zero at all the others. */
static void make_transforms(conv_lines *conv)
{
    static const double numbers[MOST_MIXED - 1] = {0, 1, -1, -2, 0.5, 2, -0.5};
    const int last = (int)conv->points - 1;
    conv->from_patch = (mixing){conv->points, conv->points, {{0}}};
    conv->from_filter = (mixing){conv->piece_taps, conv->points, {{0}}};
    conv->to_block = (mixing){conv->points, BLOCK_SIDE, {{0}}};
    for (int point = 0; point <= last; point++) {
        float *polynomial = conv->from_patch.factors[point];
        double at_point = 1, power = 1;
        polynomial[0] = 1;
        for (int other = 0; other < last; other++) {
            if (other == point)
                continue;
            for (int i = last; i >= 0; i--)
                polynomial[i] = (i ? polynomial[i - 1] : 0) - (float)numbers[other] * polynomial[i];
            at_point *= point < last ? numbers[point] - numbers[other] : 1;
        }
        for (int i = 0; point < last && i < MOST_MIXED; i++, power *= numbers[point]) {
            conv->from_filter.factors[point][i] = (float)(power / at_point);
            conv->to_block.factors[i][point] = (float)power;
        }
    }
    conv->from_filter.factors[last][conv->piece_taps - 1] = 1;
    conv->to_block.factors[BLOCK_SIDE - 1][last] = 1;
}

static int64_t channels_of(const conv_lines *conv)
{
    return conv->base.product.kernel.op->inputs[1]->shape[1];
}

/* Each run of BLOCK_SIDE dilations holds as many blocks as a dilation is long. */
static int64_t blocks_in(const conv_lines *conv, int64_t outputs)
{
    const int64_t dilation = line_of(&conv->base)->dilation;
    return divide_up(outputs, BLOCK_SIDE * dilation) * dilation;
}

static int64_t patches_for(const conv_lines *conv, int64_t blocks)
{
    return blocks + (conv->pieces - 1) * line_of(&conv->base)->dilation;
}

void plan_lines(conv_lines *conv)
{
    cpu_product *product = &conv->base.product;
    cpu_kernel *kernel = &product->kernel;
    const sliding_axis *line = line_of(&conv->base);
    const int64_t channels = channels_of(conv), size = sizeof(float);
    const int64_t blocks = blocks_in(conv, product->tiles.tile_rows);
    conv->piece_taps = line->taps + BLOCK_SIDE - 1 <= MOST_MIXED ? line->taps : BLOCK_SIDE;
    conv->pieces = divide_up(line->taps, conv->piece_taps);
    conv->points = conv->piece_taps + BLOCK_SIDE - 1;
    make_transforms(conv);
    conv->pitch = odd_pitch(channels);
    conv->block_offsets = even_offsets(kernel, blocks, conv->pitch);
    conv->depth_offsets = even_offsets(kernel, channels, 1);
    conv->patches = reserve_per_worker(
        kernel, conv->points * point_stride(patches_for(conv, blocks), conv->pitch) * size);
    conv->sums =
        reserve_per_worker(kernel, conv->points * point_stride(blocks, product->tile_pitch) * size);
    conv->zeros = reserve_per_worker(kernel, channels * size);
    conv->taps =
        reserve_per_worker(kernel, conv->piece_taps * TASK_CHANNELS * product->panel_width * size);
    conv->filters = reserve_shared(kernel, conv->points * conv->pieces * channels *
                                               padded_columns(product) * size);
}

/* One point's panel, from a row on. The rows are the pieces' channels, and a panel's points follow
 * each other. */
static tile filter_panel(const cpu_job *job, int64_t point, int64_t row, int64_t column)
{
    const conv_lines *conv = job->state;
    const cpu_product *product = &conv->base.product;
    const int64_t depth = conv->pieces * channels_of(conv);
    const int64_t pitch = smaller(product->panel_width, padded_columns(product) - column);
    float *panel = (float *)(job->shared + conv->filters) + column * conv->points * depth;
    return (tile){panel + (point * depth + row) * pitch, pitch};
}

static cpu_grid filter_tasks(const conv_lines *conv)
{
    const cpu_product *product = &conv->base.product;
    return (cpu_grid){product->tiles.columns, channels_of(conv), product->panel_width,
                      TASK_CHANNELS};
}

static void filter_task(cpu_job *job, char *memory, int64_t task)
{
    const conv_lines *conv = job->state;
    const cpu_product *product = &conv->base.product;
    const cpu_grid tasks = filter_tasks(conv);
    const region part = grid_region(&tasks, task); /* filters by channels */
    const int64_t channels = channels_of(conv);
    const int64_t count = part.width * round_up(part.rows, product->typed->lanes);
    for (int64_t piece = 0; piece < conv->pieces; piece++) {
        const float *taps[MOST_MIXED];
        float *points[MOST_MIXED];
        for (int64_t i = 0, tap = piece * conv->piece_taps; i < conv->piece_taps; i++, tap++) {
            float *room = (float *)(memory + conv->taps) + i * count;
            const region area = {tap * channels + part.column, part.width, part.row, part.rows};
            taps[i] = tap < line_of(&conv->base)->taps ? find_panel(job, 0, area, room, true).data
                                                       : memset(room, 0, count * sizeof *room);
        }
        for (int64_t i = 0; i < conv->points; i++)
            points[i] = filter_panel(job, i, piece * channels + part.column, part.row).data;
        product->typed->mix_rows(&conv->from_filter, taps, points, count);
    }
}

void transform_line_filters(cpu_job *job)
{
    const cpu_grid tasks = filter_tasks(job->state);
    run_tasks(job, grid_count(&tasks), filter_task);
}

/* The first output of a block, from that of block 0. */
static int64_t block_start(int64_t block, int64_t dilation)
{
    return block + quotient(block, dilation) * (BLOCK_SIDE - 1) * dilation;
}

static void transform_patches(const cpu_job *job, char *memory, int64_t row, int64_t count,
                              point_matrices patches)
{
    const conv_lines *conv = job->state;
    const sliding_axis *line = line_of(&conv->base);
    const tn_operand *x = &conv->base.x;
    const float *image = (const float *)factor_address(job, &conv->base.product.left, 0) +
                         x->offset + row / line->outputs * x->strides[0];
    const float *zeros = memset(memory + conv->zeros, 0, channels_of(conv) * sizeof(float));
    const int64_t first = row % line->outputs - line->pad_before;
    for (int64_t patch = 0; patch < count; patch++) {
        const float *inputs[MOST_MIXED];
        float *points[MOST_MIXED];
        int64_t position = first + block_start(patch, line->dilation);
        for (int64_t i = 0; i < conv->points; i++, position += line->dilation) {
            inputs[i] = position >= 0 && position < line->inputs
                            ? image + position * x->strides[x->rank - 1]
                            : zeros;
            points[i] = point_tile(points_from(patches, patch, 0), i).data;
        }
        conv->base.product.typed->mix_rows(&conv->from_patch, inputs, points, channels_of(conv));
    }
}

static void multiply_points(const cpu_job *job, region area, int64_t blocks, point_matrices patches,
                            point_matrices sums)
{
    const conv_lines *conv = job->state;
    const cpu_product *product = &conv->base.product;
    const int64_t channels = channels_of(conv), dilation = line_of(&conv->base)->dilation;
    for (int64_t column = 0; column < area.width; column += product->panel_width) {
        for (int64_t i = 0; i < conv->points * conv->pieces; i++) {
            const int64_t point = quotient(i, conv->pieces), piece = i - point * conv->pieces;
            const tile right = filter_panel(job, point, piece * channels, area.column + column);
            const tile own = point_tile(points_from(sums, 0, column), point);
            product->typed->multiply(&(panel_product){
                .left = point_tile(points_from(patches, piece * dilation, 0), point).data,
                .row_offsets = conv->block_offsets,
                .depth_offsets = conv->depth_offsets,
                .right = right,
                .earlier = piece ? own : (tile){0},
                .target.result = own,
                .rows = blocks,
                .depth = channels,
                .width = smaller(product->panel_width, area.width - column),
                .upcoming = tile_at(right, TN_F32, channels, 0).data});
        }
    }
}

/* Of rows within one image. False if a sum is not finite. */
static bool sum_blocks(const cpu_job *job, char *memory, region area, tile result)
{
    const conv_lines *conv = job->state;
    const cpu_product *product = &conv->base.product;
    const int64_t blocks = blocks_in(conv, area.rows), dilation = line_of(&conv->base)->dilation;
    const point_matrices patches =
        points_at(memory + conv->patches, patches_for(conv, blocks), conv->pitch);
    const point_matrices sums = points_at(memory + conv->sums, blocks, product->tile_pitch);
    transform_patches(job, memory, area.row, patches_for(conv, blocks), patches);
    multiply_points(job, area, blocks, patches, sums);
    bool is_finite = true;
    for (int64_t block = 0; block < blocks; block++) {
        const float *points[MOST_MIXED];
        float *outputs[BLOCK_SIDE];
        for (int64_t i = 0; i < conv->points; i++)
            points[i] = point_tile(points_from(sums, block, 0), i).data;
        for (int64_t i = 0, row = block_start(block, dilation); i < BLOCK_SIDE;
             i++, row += dilation)
            outputs[i] = row < area.rows ? tile_at(result, TN_F32, row, 0).data
                                         : tile_at(point_tile(sums, 0), TN_F32, block, 0)
                                               .data; /* a sum that is read first */
        is_finite &= product->typed->mix_rows(&conv->to_block, points, outputs, area.width);
    }
    return is_finite;
}

/* The transforms would smear a NaN or an infinity over a block, so such a tile is summed again. */
void sum_lines(const cpu_job *job, char *memory, int64_t batch, region area, int64_t slice,
               tile running, const sums_target *target)
{
    const conv_lines *conv = job->state;
    const int64_t outputs = line_of(&conv->base)->outputs, end = area.row + area.rows;
    for (region part = area; part.row < end; part.row += part.rows) {
        part.rows = smaller(end - part.row, outputs - part.row % outputs);
        if (!sum_blocks(job, memory, part, tile_at(running, TN_F32, part.row - area.row, 0))) {
            sum_single_taps(job, memory, batch, area, slice, running, target);
            return;
        }
    }
    store_tile(job, memory, area, running, target);
}
