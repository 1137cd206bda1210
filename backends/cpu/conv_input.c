/* The gradient of a convolution's input, which is also the transposed convolution.
 *
 * A task owns a block of one image's channels, or a band of that. For a tile of dy's positions, a
 * product over the filters gives what each tap adds to dx; these rows are then added where their
 * taps point, in an image that has room for the padding. No stride or dilation makes it multiply by
 * zeros. */
#include "product.h"
#include "sliding.h"

enum {
    CHANNEL_BLOCK = 64,
    DEPTHWISE_ROWS = 64,
    ENOUGH_TASKS = 32, /* whatever the threads, as bands decide the order of the sums */
    FEWEST_SPANS = 12, /* of a window in a band; those at its ends are computed twice */
};

/* A part of dx along the axis that is cut, and the windows that reach it. */
typedef struct band {
    interval inputs;
    interval windows; /* among all positions of one image of dy */
    int64_t origin;   /* the padded position at which the task's image starts */
} band;

typedef struct conv_input_state {
    cpu_product product; /* of a depthwise one, only the factors' matrices are used */
    sliding_axis axes[SLIDING_AXES];
    bool depthwise;
    int64_t channels, block, blocks, taps;
    int64_t padded[SLIDING_AXES];    /* the image's sizes; each position has `block` elements */
    cpu_view positions, tap_columns; /* where in it a window starts, and a tap's channel lies */
    int cut;                         /* the outermost axis that is longer than 1 */
    int64_t band_inputs, bands, cut_stride; /* the last is in the image */
    cpu_stream dx;
    size_t image, offsets, dy_rows, tap_weights; /* of a worker */
} conv_input_state;

/* The weights as [filters, taps and channels]. */
static cpu_matrix weights_by_filters(const tn_operand *weights)
{
    cpu_walk order = {weights->rank, 1, {0, 2, 3, 4}};
    order.axes[weights->rank - 1] = 1;
    return matrix_of(weights, &order);
}

/* Neighbouring windows overlap, and a load must wait for a store that it only partly covers. So
 * unless the channels are whole vectors, the last axis of dy is the one that changes slowest. */
static cpu_walk walk_dy(const conv_input_state *conv, uint32_t rank)
{
    cpu_walk order = walk_channels_last(rank);
    for (uint32_t i = 1; conv->block % GROUP && i + 1 < rank; i++)
        order.axes[i] = (uint8_t)(rank - i);
    return order;
}

static void choose_bands(conv_input_state *conv)
{
    const sliding_axis *axes = conv->axes;
    while (conv->cut < SLIDING_AXES - 1 && padded_size(&axes[conv->cut]) == 1 &&
           axes[conv->cut].inputs == 1 && axes[conv->cut].pad_before == 0)
        conv->cut++;
    const sliding_axis *axis = &axes[conv->cut];
    const int64_t tasks = conv->product.kernel.op->outputs[0]->shape[0] * conv->blocks;
    const int64_t shortest = FEWEST_SPANS * larger(1, window_span(axis) - axis->stride);
    /* A band's windows must follow each other in walk_dy's order. */
    const bool is_outermost = conv->block % GROUP == 0 || conv->cut == SLIDING_AXES - 1;
    const int64_t enough_rows = output_count(axes) / DEPTHWISE_ROWS;
    const int64_t bands =
        smaller(smaller(ENOUGH_TASKS / tasks, enough_rows), axis->inputs / shortest);
    conv->band_inputs = divide_up(axis->inputs, is_outermost ? larger(1, bands) : 1);
    conv->bands = divide_up(axis->inputs, conv->band_inputs);
}

static band band_at(const conv_input_state *conv, int64_t number)
{
    const sliding_axis *axis = &conv->axes[conv->cut];
    const int64_t first = number * conv->band_inputs, span = window_span(axis);
    const int64_t count = smaller(conv->band_inputs, axis->inputs - first);
    if (conv->bands == 1)
        return (band){{0, count}, {0, output_count(conv->axes)}, 0};
    const int64_t start = first + axis->pad_before - (span - 1);
    const interval reach = steps_inside(-start, axis->stride, axis->outputs, count + span - 1);
    const int64_t plane = output_count(conv->axes) / axis->outputs;
    return (band){{first, first + count}, {reach.first * plane, reach.end * plane}, start};
}

static void plan_image(conv_input_state *conv, const cpu_walk *by_positions)
{
    cpu_kernel *kernel = &conv->product.kernel;
    const uint32_t rank = by_positions->rank;
    int64_t strides[SLIDING_AXES], elements = conv->block;
    for (int i = SLIDING_AXES - 1; i >= 0; i--) {
        const sliding_axis *axis = &conv->axes[i];
        conv->padded[i] = larger(padded_size(axis), axis->pad_before + axis->inputs);
        if (i == conv->cut && conv->bands > 1)
            conv->padded[i] = conv->band_inputs + 2 * (window_span(axis) - 1);
        strides[i] = elements;
        elements *= conv->padded[i];
    }
    conv->cut_stride = strides[conv->cut];
    conv->positions = conv->tap_columns = ONE_POSITION;
    for (uint32_t i = 1; i + 1 < rank; i++) {
        uint32_t axis = sliding_index(rank, by_positions->axes[i]);
        view_append(&conv->positions, conv->axes[axis].outputs,
                    conv->axes[axis].stride * strides[axis]);
    }
    for (int i = 0; i < SLIDING_AXES; i++)
        view_append(&conv->tap_columns, conv->axes[i].taps, conv->axes[i].dilation * strides[i]);
    view_append(&conv->tap_columns, conv->block, 1);
    conv->image = reserve_per_worker(kernel, elements * value_size(kernel->op->inputs[0]->type));
}

static void plan_depthwise(conv_input_state *conv, const cpu_walk *by_positions)
{
    cpu_product *product = &conv->product;
    cpu_kernel *kernel = &product->kernel;
    const tn_operand *dy = kernel->op->inputs[0];
    cpu_matrix by_filters = weights_by_filters(kernel->op->inputs[1]);
    product->typed = kernel->routines->typed[dy->type];
    product->left.matrix = matrix_of(dy, by_positions);
    product->right.matrix =
        (cpu_matrix){by_filters.type, by_filters.offset, by_filters.columns, by_filters.rows};
    int64_t row_bytes = conv->block * value_size(dy->type);
    product->sums = reserve_per_worker(kernel, DEPTHWISE_ROWS * row_bytes);
    conv->dy_rows = reserve_per_worker(kernel, DEPTHWISE_ROWS * row_bytes);
    conv->tap_weights = reserve_per_worker(kernel, conv->taps * row_bytes);
    kernel->cycles += (double)tn_operand_elements(dy) * (double)conv->taps / 4;
}

/* Each block of each group's channels is a batch. */
static void plan_dense(conv_input_state *conv, const cpu_walk *by_positions)
{
    cpu_product *product = &conv->product;
    const tn_op *op = product->kernel.op;
    tn_operand dy = *op->inputs[0], weights = *op->inputs[1];
    const int64_t groups = op->window->groups, in_group = weights.shape[1];
    dy.shape[1] = weights.shape[0] /= groups;
    weights.shape[1] = conv->block;
    product->left = (cpu_factor){matrix_of(&dy, by_positions), ONE_POSITION, 0};
    view_append(&product->left.batches, groups, dy.shape[1] * dy.strides[1]);
    view_append(&product->left.batches, in_group / conv->block, 0);
    product->right = (cpu_factor){weights_by_filters(&weights), ONE_POSITION, 1};
    view_append(&product->right.batches, groups, weights.shape[0] * weights.strides[0]);
    view_append(&product->right.batches, in_group / conv->block, conv->block * weights.strides[1]);
    plan_product(product, NULL, output_count(conv->axes));
}

static void prepare_conv_input(void *state)
{
    conv_input_state *conv = state;
    cpu_kernel *kernel = &conv->product.kernel;
    const tn_op *op = kernel->op;
    const tn_operand *dx = op->outputs[0];
    const cpu_walk by_positions = walk_channels_last(dx->rank);
    describe_sliding(conv->axes, op->window, dx, op->inputs[0]);
    conv->depthwise = is_depthwise(op->window, op->inputs[1]);
    conv->channels = dx->shape[1];
    conv->taps = conv->axes[0].taps * conv->axes[1].taps * conv->axes[2].taps;
    kernel->name = conv->depthwise ? "depthwise, scattered" : "product, scattered";
    stream_of_output(kernel, &conv->dx, 0, &by_positions);
    const int64_t in_group = op->inputs[1]->shape[1];
    if (conv->depthwise)
        conv->block = smaller(conv->channels, CHANNEL_BLOCK);
    else
        conv->block = in_group % CHANNEL_BLOCK == 0 ? CHANNEL_BLOCK : in_group;
    conv->blocks = divide_up(conv->channels, conv->block);
    choose_bands(conv);
    const cpu_walk dy_order = walk_dy(conv, dx->rank);
    (conv->depthwise ? plan_depthwise : plan_dense)(conv, &dy_order);
    plan_image(conv, &dy_order);
    int64_t rows = conv->depthwise ? DEPTHWISE_ROWS : conv->product.tiles.tile_rows;
    conv->offsets = reserve_per_worker(kernel, rows * (int64_t)sizeof(int64_t));
}

static void list_windows(const conv_input_state *conv, char *memory, const band *part,
                         int64_t first, int64_t count)
{
    int64_t *offsets = (int64_t *)(memory + conv->offsets);
    view_offsets(&conv->positions, first, count, offsets);
    for (int64_t i = 0; part->origin && i < count; i++)
        offsets[i] -= part->origin * conv->cut_stride;
}

/* Adds terms to the image: a row for each listed window, by some of the taps and channels. */
static void scatter(const conv_input_state *conv, char *memory, region area, tile terms)
{
    const tn_type type = tn_type_widen(conv->product.left.matrix.type);
    for (int64_t done = 0, run; done < area.width; done += run) {
        int64_t offset = view_locate(&conv->tap_columns, area.column + done, &run);
        run = view_stride(&conv->tap_columns) == 1 ? smaller(run, area.width - done) : 1;
        conv->product.typed->add_at(element_at(memory + conv->image, type, offset),
                                    (int64_t *)(memory + conv->offsets),
                                    tile_at(terms, type, 0, done), area.rows, run);
    }
}

static void add_dense(const cpu_job *job, char *memory, int64_t image, int64_t block,
                      const band *part)
{
    const conv_input_state *conv = job->state;
    const cpu_product *product = &conv->product;
    const tile sums = {memory + product->sums, product->tile_pitch};
    cpu_grid tiles = product->tiles;
    tiles.rows = part->windows.end - part->windows.first;
    for (int64_t i = 0; i < grid_count(&tiles); i++) {
        region area = grid_region(&tiles, i);
        area.row += part->windows.first;
        region in_batch = area;
        in_batch.row += image * output_count(conv->axes);
        sum_tile(job, memory, block, in_batch, 0, sums, &(sums_target){.result = sums});
        list_windows(conv, memory, part, area.row, area.rows);
        scatter(conv, memory, area, sums);
    }
}

static void add_depthwise(const cpu_job *job, char *memory, int64_t image, region channels,
                          const band *part)
{
    const conv_input_state *conv = job->state;
    const cpu_product *product = &conv->product;
    const cpu_routines *routines = product->kernel.routines;
    const int64_t positions = output_count(conv->axes), width = channels.width;
    const tile weights = {memory + conv->tap_weights, width},
               terms = {memory + product->sums, width};
    matrix_read(routines, &product->right.matrix, input_address(job, 1),
                (region){0, conv->taps, channels.column, width}, weights);
    for (int64_t row = part->windows.first; row < part->windows.end; row += DEPTHWISE_ROWS) {
        sets dy = {{memory + conv->dy_rows, width},
                   smaller(DEPTHWISE_ROWS, part->windows.end - row),
                   width,
                   false};
        matrix_read(routines, &product->left.matrix, input_address(job, 0),
                    (region){image * positions + row, dy.rows, channels.column, width}, dy.values);
        list_windows(conv, memory, part, row, dy.rows);
        for (int64_t tap = 0; tap < conv->taps; tap++) {
            affine_terms scale = {.scale =
                                      tile_at(weights, product->left.matrix.type, tap, 0).data};
            product->typed->apply_affine(&dy, &scale, terms);
            scatter(conv, memory, (region){row, dy.rows, tap * conv->block, width}, terms);
        }
    }
}

/* Writes the band without its padding: in one piece if its lines follow each other. */
static void write_image(const cpu_job *job, char *memory, region area, const band *part)
{
    const conv_input_state *conv = job->state;
    sliding_axis axes[SLIDING_AXES] = {conv->axes[0], conv->axes[1], conv->axes[2]};
    area.row += part->inputs.first * (input_count(axes) / axes[conv->cut].inputs);
    axes[conv->cut].inputs = part->inputs.end - part->inputs.first;
    axes[conv->cut].pad_before += part->inputs.first - part->origin;
    const tile image = {memory + conv->image, conv->block};
    const int64_t lines = axes[0].inputs * axes[1].inputs;
    const bool joined = conv->padded[2] == axes[2].inputs && conv->padded[1] == axes[1].inputs;
    const int64_t together = joined ? lines : 1;
    cpu_cursor dx;
    cursor_open(&dx, &conv->dx, job, memory);
    area.rows = together * axes[2].inputs;
    for (int64_t line = 0; line < lines; line += together, area.row += area.rows) {
        int64_t outer = line / axes[1].inputs + axes[0].pad_before;
        int64_t middle = line % axes[1].inputs + axes[1].pad_before;
        int64_t position =
            (outer * conv->padded[1] + middle) * conv->padded[2] + axes[2].pad_before;
        cursor_write(&dx, area, tile_at(image, conv->product.left.matrix.type, position, 0));
    }
}

static void image_task(cpu_job *job, char *memory, int64_t task)
{
    const conv_input_state *conv = job->state;
    const tn_operand *dx = job->launch->op->outputs[0];
    const band part = band_at(conv, task % conv->bands);
    const int64_t image = task / conv->bands % dx->shape[0],
                  block = task / conv->bands / dx->shape[0];
    const int64_t positions = input_count(conv->axes), channel = block * conv->block;
    region area = {image * positions, positions, channel,
                   smaller(conv->block, conv->channels - channel)};
    tile_clear((tile){memory + conv->image, conv->block}, dx->type,
               conv->padded[0] * conv->padded[1] * conv->padded[2], conv->block);
    if (conv->depthwise)
        add_depthwise(job, memory, image, area, &part);
    else
        add_dense(job, memory, image, block, &part);
    write_image(job, memory, area, &part);
}

static void run_conv_input(cpu_job *job)
{
    const conv_input_state *conv = job->state;
    pack_right(job);
    run_tasks(job, job->launch->op->outputs[0]->shape[0] * conv->blocks * conv->bands, image_task);
}

const cpu_recipe conv_input_recipe = {sizeof(conv_input_state), prepare_conv_input, run_conv_input};
