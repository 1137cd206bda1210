/* What the kernels of a product share: the choice among them, the factors, the result, and the sum
 * of splits. */
#include "product.h"
#include "ops/quantized.h"

enum {
    /* One f32 sum has at most this many terms, for a relative error well under 1e-5. */
    MOST_TERMS = 16384,
    /* A kernel's loops run at most this often for each term, even if none is unrolled. */
    LOOPS_FOR_A_TERM = 32,
    /* A convolution's patch of at most this many elements counts as small. */
    SMALL_PATCH = 64,
    /* The lines of a packed factor are padded to a multiple of this many elements. */
    PACKED_LINE = 32,
};

gpu_product gpu_transposed(const gpu_product *product)
{
    gpu_product transposed = *product;
    transposed.left = product->right;
    transposed.right = product->left;
    transposed.rows = product->columns;
    transposed.columns = product->rows;
    return transposed;
}

int64_t gpu_tile_count(const gpu_product *product, gpu_tile tile)
{
    return product->batch_size * gpu_divide_up(product->left.extent, tile.rows) *
           gpu_divide_up(product->right.extent, tile.columns) * tile.splits;
}

int64_t gpu_least_splits(const gpu_target *target, const gpu_product *product, int64_t slices)
{
    int64_t terms = MOST_TERMS;
    if (target->max_loop_iterations)
        terms = gpu_min(terms, target->max_loop_iterations / LOOPS_FOR_A_TERM);
    return gpu_divide_up(product->depth, terms * slices);
}

gpu_tile gpu_even_splits(const gpu_product *product, gpu_tile tile)
{
    int64_t steps = gpu_divide_up(product->depth, tile.depth);
    tile.splits = gpu_divide_up(steps, gpu_divide_up(steps, tile.splits));
    return tile;
}

/* ---- Factors -------------------------------------------------------------------------------- */

bool gpu_runs_along_depth(const gpu_factor *factor)
{
    const gpu_patches *patches = &factor->patches;
    /* Turning k into a window's position is the costliest index arithmetic, so neighbouring threads
     * share one position and read a small patch whole. */
    if (patches->window && patches->sums_positions && factor->extent <= SMALL_PATCH)
        return false;
    if (patches->window)
        return patches->channels_innermost != patches->sums_positions;
    return (factor->quantized && gpu_has_quantized_words(factor, 1)) ||
           gpu_spacing(factor->operand, factor->depth) <=
               gpu_spacing(factor->operand, factor->outer);
}

gpu_view gpu_factor_view(const gpu_factor *factor, bool along_depth)
{
    return (gpu_view){.count = 3,
                      .vector = along_depth ? 2 : 1,
                      .coordinates = {factor->batch, factor->outer, factor->depth},
                      .is_fixed = factor->is_filters};
}

/* A window of two axes gets a first one of size 1. */
static void define_window_axis(gpu_builder *builder, const gpu_factor *factor, const char *name,
                               int axis)
{
    const gpu_patches *patches = &factor->patches;
    const tn_window *window = patches->window;
    bool real = axis >= 0;
    int64_t size = real ? factor->operand->shape[3 + axis] : 1;
    int64_t positions = real ? patches->positions[axis] : 1, taps = real ? window->extent[axis] : 1;
    int64_t stride = real ? window->stride[axis] : 1, dilation = real ? window->dilation[axis] : 1;
    int64_t pad = real ? window->pad_before[axis] : 0;
    gpu_definer *define_size = real ? gpu_define_size : gpu_define;
    int64_t windows = patches->transposed ? size : positions;
    int64_t reach = (windows - 1) * stride + (taps - 1) * dilation + 1;
    define_size(builder, gpu_name_for(name, "SIZE").text, size);
    define_size(builder, gpu_name_for(name, "POSITIONS").text, positions);
    gpu_define(builder, gpu_name_for(name, "TAPS").text, taps);
    gpu_define(builder, gpu_name_for(name, "STRIDE").text, stride);
    gpu_define(builder, gpu_name_for(name, "DILATION").text, dilation);
    define_size(builder, gpu_name_for(name, "PAD").text, pad);
    gpu_define_known(builder, gpu_name_for(name, "REACH").text, reach);
}

/* (image, group, channel, z, y, x), with vectors along the channels. */
static gpu_view image_view(const gpu_patches *patches)
{
    gpu_view view = gpu_view_of_axes(3, 2);
    for (int axis = (int)patches->window->rank - 3; axis < (int)patches->window->rank; axis++)
        view.coordinates[view.count++] = gpu_axes(axis >= 0 ? 8u << axis : 0);
    return view;
}

bool gpu_has_scalar_patches(const gpu_factor *factor)
{
    return factor->patches.window &&
           !(factor->patches.channels_innermost && factor->operand->shape[2] % 4 == 0);
}

bool gpu_factor_has_octets(const gpu_factor *factor)
{
    const gpu_patches *patches = &factor->patches;
    bool along_depth = gpu_runs_along_depth(factor);
    gpu_view view = patches->window ? image_view(patches) : gpu_factor_view(factor, along_depth);
    if (factor->quantized)
        return tn_type_size(factor->quantized->inputs[0]->type) == 2 &&
               gpu_has_quantized_words(factor, 1) && quantized_block(factor->quantized) % 8 == 0;
    return tn_type_size(factor->operand->type) == 2 && gpu_has_octets(factor->operand, &view) &&
           (!patches->window ||
            (patches->channels_innermost && along_depth != patches->sums_positions));
}

void gpu_emit_octets(gpu_builder *builder, const char *side, const gpu_factor *factor)
{
    const gpu_patches *patches = &factor->patches;
    gpu_view view = patches->window ? image_view(patches)
                                    : gpu_factor_view(factor, gpu_runs_along_depth(factor));
    if (!factor->quantized) /* quantized.kernel has its own */
        gpu_octet_reader(builder, patches->window ? "image" : side, factor->operand, &view);
}

static void emit_patches(gpu_builder *builder, const char *side, const gpu_factor *factor,
                         bool has_quads)
{
    static const char *const names[] = {"Z", "Y", "X"};
    const gpu_patches *patches = &factor->patches;
    gpu_view view = image_view(patches);
    view.is_scalar = !has_quads;
    for (int i = 0; i < 3; i++)
        define_window_axis(builder, factor, names[i], i + (int)patches->window->rank - 3);
    gpu_define(builder, "CHANNEL_RUN", patches->channel_run);
    gpu_define(builder, "HAS_CHANNEL_RUNS", patches->channel_run < factor->operand->shape[2]);
    gpu_define(builder, "TRANSPOSED", patches->transposed);
    gpu_define(builder, "SUMS_POSITIONS", patches->sums_positions);
    gpu_reader(builder, "image", factor->operand, &view);
    gpu_include_for(builder, "patches.kernel", side);
}

void gpu_emit_factor(gpu_builder *builder, const char *side, const gpu_factor *factor, int64_t tile,
                     bool along_depth)
{
    const gpu_patches *patches = &factor->patches;
    gpu_view view = gpu_factor_view(factor, along_depth);
    bool has_quads = gpu_extent(factor->operand, view.coordinates[view.vector]) % 4 == 0;
    if (patches->window) {
        has_quads = patches->channels_innermost && along_depth != patches->sums_positions &&
                    factor->operand->shape[2] % 4 == 0;
        emit_patches(builder, side, factor, has_quads);
    } else if (factor->quantized) {
        has_quads = along_depth && gpu_has_quantized_words(factor, 1);
        gpu_emit_quantized(builder, side, factor);
    } else {
        view.is_scalar = !has_quads;
        gpu_reader(builder, side, factor->operand, &view);
    }
    gpu_define_size(builder, gpu_name_for(side, "EXTENT").text, factor->extent);
    gpu_define_known(
        builder, gpu_name_for(side, "STORED_DEPTH").text,
        patches->window || factor->quantized ? 0 : gpu_extent(factor->operand, factor->depth));
    gpu_define(builder, gpu_name_for(side, "TILE").text, tile);
    gpu_define(builder, gpu_name_for(side, "ALONG_DEPTH").text, along_depth);
    gpu_define(builder, gpu_name_for(side, "HAS_QUADS").text, has_quads);
    gpu_include_for(builder, "factor.kernel", side);
}

/* ---- The result ----------------------------------------------------------------------------- */

static void define_stored_columns(gpu_builder *builder, int64_t columns)
{
    gpu_define_size(builder, "STORED_COLUMNS", columns);
    gpu_define(builder, "STORES_QUADS", columns >= 4);
    gpu_define(builder, "STORES_TAIL", columns % 4 != 0);
}

static bool epilogue_works_in_place(const gpu_product *product)
{
    const tn_op *op = product->op;
    for (uint32_t i = 0; i < op->input_count; i++)
        for (uint32_t j = 0; op->inputs[i] && op->inputs[i]->storage && j < op->output_count; j++)
            if (op->outputs[j] && op->outputs[j]->storage == op->inputs[i]->storage)
                return true;
    return false;
}

/* `has_idle_threads` says whether some thread may fetch a quad that it does not finish. */
static void emit_result(gpu_builder *builder, const gpu_product *product, bool has_idle_threads)
{
    if (has_idle_threads && epilogue_works_in_place(product))
        gpu_define(builder, "FETCHES_ONLY_OWN", true);
    gpu_view view = {
        .count = 3, .vector = 2, .coordinates = {product->batch, product->rows, product->columns}};
    define_stored_columns(builder, product->right.extent);
    gpu_writer(builder, "result", product->result, &view);
}

static void define_sizes(gpu_builder *builder, const gpu_product *product)
{
    gpu_define_type(builder, "number", product->result->type);
    gpu_define_several(builder, "BATCH", product->batch_size);
    gpu_define_size(builder, "ROWS", product->left.extent);
    gpu_define_size(builder, "COLUMNS", product->right.extent);
}

const tn_operand *gpu_emit_product(gpu_builder *builder, const gpu_product *product, gpu_tile tile)
{
    int64_t rows = product->left.extent, columns = product->right.extent;
    gpu_work(builder, (double)(product->batch_size * rows * columns) * (double)product->depth);
    define_sizes(builder, product);
    gpu_define_size(builder, "DEPTH", product->depth);
    gpu_define(builder, "TILE_ROWS", tile.rows);
    gpu_define(builder, "TILE_COLUMNS", tile.columns);
    gpu_define(builder, "TILE_DEPTH", tile.depth);
    gpu_define_size(builder, "TILE_COUNT", gpu_tile_count(product, tile));
    gpu_define_several(builder, "SPLITS", tile.splits);
    gpu_define_size(builder, "STEPS", gpu_divide_up(product->depth, tile.depth * tile.splits));

    const tn_operand *partials = NULL;
    if (tile.splits > 1) {
        int64_t shape[] = {tile.splits * product->batch_size, rows, gpu_round_up(columns, 4)};
        gpu_view view = gpu_view_of_axes(3, 2);
        partials = gpu_scratch(builder, tn_type_widen(product->result->type), 3, shape);
        define_stored_columns(builder, shape[2]);
        gpu_writer(builder, "result", partials, &view);
    } else {
        emit_result(builder, product,
                    rows % tile.rows != 0 || columns % tile.columns != 0 ||
                        gpu_sizes_vary(product->op));
    }
    gpu_include(builder, "result.kernel");
    gpu_include(builder, "product.kernel");
    return partials;
}

/* Columns of several axes, as a convolution's weights have, need not be counted as they lie in the
 * result. An epilogue that updates weights accesses that memory several times, so the partial sums
 * are read in its order instead. Changes the product's columns and gives the view to read. */
static gpu_view in_stored_order(gpu_builder *builder, gpu_product *product,
                                const tn_operand **partials)
{
    gpu_view view = gpu_view_of_axes(3, 2);
    const gpu_coordinate counted = product->columns;
    if (counted.count < 2 || product->right.extent % 4 != 0)
        return view;
    uint32_t mask = 0, places[TN_MAX_RANK];
    *partials = gpu_alias(builder, *partials);
    for (uint32_t i = 0; i < counted.count; i++) {
        mask |= 1u << counted.axes[i];
        places[counted.axes[i]] = 2 + i;
        if (i + 1 < counted.count)
            gpu_split_axis(builder, *partials, 2 + i, product->result->shape[counted.axes[i]]);
    }
    product->columns = view.coordinates[2] = gpu_axes_by_stride(product->op, product->result, mask);
    for (uint32_t i = 0; i < counted.count; i++)
        view.coordinates[2].axes[i] = (uint8_t)places[product->columns.axes[i]];
    return view;
}

tn_status gpu_end_product(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product, const tn_operand *partials)
{
    GPU_TRY(gpu_end(builder));
    if (!partials)
        return TN_OK;

    const gpu_product_tuning *tuning = target->tuning.product;
    int64_t splits = partials->shape[0] / product->batch_size;
    int64_t quads = tn_operand_elements(partials) / splits / 4;
    int64_t quad_bytes = 4 * (int64_t)tn_type_size(partials->type);
    uint32_t group_size =
        gpu_group_size(target, gpu_min(tuning->sum_group_size, target->shared_bytes / quad_bytes));
    int64_t parts = 1;
    while (parts * 4 < splits && parts * 4 < group_size &&
           quads * parts < target->compute_units * tuning->sum_threads_per_unit)
        parts *= 2;

    gpu_product stored = *product;
    gpu_view view = in_stored_order(builder, &stored, &partials);
    gpu_begin(builder, "sum_splits", group_size, gpu_divide_up(quads, group_size / parts));
    gpu_loops(builder, splits / parts + parts + 8);
    define_sizes(builder, product);
    gpu_define_several(builder, "SPLITS", splits);
    gpu_define_size(builder, "PARTS", parts);
    gpu_shared(builder, "number4", (size_t)quad_bytes, "parts", group_size);
    gpu_reader(builder, "partial", partials, &view);
    emit_result(builder, &stored,
                parts > 1 || quads % group_size != 0 || product->right.extent % 4 != 0 ||
                    gpu_sizes_vary(product->op));
    gpu_include(builder, "result.kernel");
    gpu_include(builder, "sum_splits.kernel");
    return gpu_end(builder);
}

/* ---- Packing -------------------------------------------------------------------------------- */

/* Replaces a factor by a copy of `type` whose lines are aligned, and padded with zeros along k. */
static void pack(gpu_builder *builder, const gpu_target *target, const gpu_product *product,
                 gpu_factor *factor, tn_type type)
{
    bool along_depth =
        gpu_spacing(factor->operand, factor->depth) == 1 && product->depth >= PACKED_LINE;
    int64_t shape[] = {product->batch_size,
                       along_depth ? factor->extent : gpu_round_up(product->depth, PACKED_LINE),
                       gpu_round_up(along_depth ? product->depth : factor->extent, PACKED_LINE)};
    const tn_operand *packed = gpu_scratch(builder, type, 3, shape);
    int64_t quads = tn_operand_elements(packed) / 4;
    uint32_t group_size = gpu_group_size(target, target->tuning.product->pack_group_size);
    gpu_view view = gpu_view_of_axes(3, 2);

    gpu_begin(builder, "pack", group_size, gpu_divide_up(quads, group_size));
    gpu_define_type(builder, "number", type);
    gpu_define_size(builder, "QUADS", quads);
    gpu_define_size(builder, "LINES", shape[1]);
    gpu_define_size(builder, "LINE", shape[2]);
    gpu_define_size(builder, "DEPTH", product->depth);
    gpu_define(builder, "RAGGED_DEPTH", true);
    gpu_emit_factor(builder, "given", factor, PACKED_LINE, along_depth);
    gpu_writer(builder, "packed", packed, &view);
    gpu_include(builder, "pack.kernel");
    gpu_end(builder);
    *factor = (gpu_factor){.operand = packed,
                           .batch = gpu_axes(1),
                           .outer = gpu_axes(along_depth ? 2 : 4),
                           .depth = gpu_axes(along_depth ? 4 : 2),
                           .extent = factor->extent};
}

bool gpu_pays_to_pack(const gpu_target *target, int64_t extent, int64_t other_extent, double work)
{
    const gpu_product_tuning *tuning = target->tuning.product;
    return extent >= tuning->pack_least_extent && other_extent >= tuning->pack_least_other_extent &&
           work >= tuning->pack_least_work * target->compute_units;
}

/* Many tiles read each element of a large product's factors. Copying one first pays if it cannot be
 * read in vectors, as with odd sizes and a convolution's weights, or is to be rounded anyway. */
static void pack_if_worthwhile(gpu_builder *builder, const gpu_target *target,
                               const gpu_product *product, gpu_factor *factor,
                               const gpu_factor *other)
{
    double work = (double)tn_operand_elements(product->result) * (double)product->depth;
    if (factor->patches.window || factor->quantized ||
        !gpu_pays_to_pack(target, factor->extent, other->extent, work) ||
        gpu_suits_packed(target, product))
        return;
    tn_type type = factor->operand->type;
    bool cooperates = (!other->patches.window || gpu_factor_has_octets(other)) &&
                      gpu_suits_cooperative(target, product);
    if (cooperates && type == TN_F32 && product->op->precision == TN_PRECISION_HALF)
        type = TN_F16;
    gpu_view view = gpu_factor_view(factor, gpu_runs_along_depth(factor));
    bool is_ready = cooperates && tn_type_size(type) == 2 ? gpu_has_octets(factor->operand, &view)
                                                          : gpu_has_vectors(factor->operand, &view);
    if (tn_type_size(type) <= 4 && (!is_ready || type != factor->operand->type))
        pack(builder, target, product, factor, type);
}

/* ---- The choice ----------------------------------------------------------------------------- */

tn_status gpu_plan_product(gpu_builder *builder, const gpu_target *target, gpu_product product)
{
    product.batch_size = gpu_extent(product.result, product.batch);
    product.left.extent = gpu_extent(product.result, product.rows);
    product.right.extent = gpu_extent(product.result, product.columns);
    const gpu_factor *plain = product.left.patches.window ? &product.right : &product.left;
    product.depth = gpu_extent(plain->operand, plain->depth);
    if (product.depth > INT32_MAX / 2 || tn_operand_elements(product.result) > INT32_MAX)
        return gpu_host->fail(TN_UNSUPPORTED, "the product is beyond 32-bit kernels");

    tn_status status = TN_OK;
    if (gpu_plan_thin(builder, target, &product, &status))
        return status;
    if (product.left.operand->expr)
        return gpu_host->fail(TN_UNSUPPORTED, "only a thin product takes a prologue");

    /* Kernels write along the columns, so a result that lies along its rows is transposed. */
    const tn_operand *stored = gpu_dominant(product.op, product.result);
    if (gpu_spacing(stored, product.rows) == 1 && gpu_spacing(stored, product.columns) != 1)
        product = gpu_transposed(&product);

    if (gpu_suits_direct(target, &product))
        return gpu_plan_direct(builder, target, &product);
    pack_if_worthwhile(builder, target, &product, &product.left, &product.right);
    pack_if_worthwhile(builder, target, &product, &product.right, &product.left);
    if (gpu_plan_cooperative(builder, target, &product, &status) ||
        gpu_plan_tiled(builder, target, &product, &status))
        return status;
    return gpu_plan_direct(builder, target, &product);
}
