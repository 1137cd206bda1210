/* Chooses a product's slices, tiles and packing. */
#include "blas.h"
#include "product.h"

enum {
    BLOCK_DEPTH = 384, /* with the two below: both blocks and the sums fit a second-level cache */
    TILE_ROWS = 192,
    TILE_WIDTH = 256,
    DEEP_BLOCK = 1024,   /* of narrow products, tall tiles and small left factors */
    ROW_UNIT = 24,       /* a multiple of every height of the micro-kernel */
    SHALLOW_TILE = 6144, /* elements of a tile whose epilogue costs as much as its sums */
    SHALLOW_DEPTH = 128,
    SLICE_DEPTH = 1024,
    MOST_SLICES = 32,
    MOST_PARTIALS = 1 << 21, /* elements */
    MOST_PACKED = 1 << 24,   /* elements packed for one launch */
    LONG_STRIDE = 256,       /* elements; rows further apart compete for a few cache sets */
    SHORT_STRIDE = 64,       /* the same for a panel that many rows pass */
    CACHED_STEPS = 64,       /* of such a stride, which are still cheaper to read than to pack */
    TASKS_FOR_THREAD = 8,
    FEW_ROWS_TASKS = 2,          /* for a thread, as they are so short */
    SMALLEST_UNPACKED = 1 << 18, /* elements of a right factor that earns tall tiles */
    MANY_COLUMNS = 256,          /* from here on, panels have the full width */
    TALL_ROWS = 1056,
    TALL_WIDTH = 64,
    STRIP_ROWS = 48,
};

static void choose_slices(cpu_product *product, int64_t rows, int64_t columns)
{
    int64_t slices = 1, results = product->batches * rows * round_up(columns, GROUP);
    if (product->depth >= 4 * larger(rows, columns))
        slices =
            clamp(smaller(product->depth / SLICE_DEPTH, MOST_PARTIALS / results), 1, MOST_SLICES);
    product->slice_depth = divide_up(product->depth, slices);
    product->slices = divide_up(product->depth, product->slice_depth);
}

/* Whether the left factor is a transpose whose steps lie far apart. */
static bool has_long_steps(const cpu_product *product)
{
    const cpu_matrix *left = &product->left.matrix;
    return !product->lanewise && left->rows.rank == 1 && left->columns.rank == 1 &&
           view_stride(&left->columns) >= LONG_STRIDE && product->depth > CACHED_STEPS;
}

static bool is_costly_to_read(const cpu_product *product)
{
    return !is_stored_as_value(product->left.matrix.type) || has_long_steps(product);
}

static bool is_constant(const cpu_product *product)
{
    return product->kernel.op->inputs[product->right.input]->flags & TN_OPERAND_CONSTANT;
}

static bool is_packable(const cpu_product *product)
{
    bool repeats = product->batches > 1 && view_stride(&product->right.batches) == 0;
    return product->kernel.op->inputs[product->right.input]->flags & TN_OPERAND_PACKABLE &&
           !repeats;
}

static bool has_few_rows(const cpu_product *product, int64_t rows)
{
    return rows <= FEW_ROWS && product->typed->multiply_few && is_packable(product) &&
           view_size(&product->right.matrix.columns) >= MANY_COLUMNS;
}

static void choose_tiles(cpu_product *product, int64_t rows, int64_t columns, int64_t tasks)
{
    const int64_t panel = has_few_rows(product, rows) ? FEW_ROWS_VECTORS * product->typed->lanes
                                                      : product->panel_width;
    /* A result that is mostly memory traffic is best written in long pieces. */
    int64_t width = even_share(columns, product->depth <= GROUP ? BLOCK : TILE_WIDTH, panel);
    int64_t most_rows = TILE_ROWS * larger(1, 64 / round_up(width, GROUP));
    if (product->depth <= SHALLOW_DEPTH && !product->uses_blas && !product->finish.applies)
        most_rows = round_up(SHALLOW_TILE / round_up(width, GROUP), ROW_UNIT);
    int64_t height = product->uses_blas                     ? ROW_UNIT
                     : panel == product->typed->panel_width ? FULL_PANEL_ROWS
                                                            : MOST_ROWS;
    if (product->result.is_flipped && !product->uses_blas) {
        width = even_share(columns, TALL_WIDTH, panel);
        most_rows = 2 * TILE_ROWS;
        height = STRIP_ROWS;
    }
    cpu_grid *tiles = &product->tiles;
    *tiles = (cpu_grid){rows, columns, even_share(rows, most_rows, height), width};
    while (grid_count(tiles) * product->batches * product->slices < tasks) {
        /* Every column of tiles packs the left factor again. */
        const bool keeps_width =
            !product->uses_blas && is_costly_to_read(product) && tiles->tile_rows > STRIP_ROWS;
        if (!keeps_width && tiles->tile_width > larger(panel, product->uses_blas ? 64 : 0))
            tiles->tile_width = round_up(divide_up(tiles->tile_width, 2), panel);
        else if (tiles->tile_rows > 2 * ROW_UNIT)
            tiles->tile_rows = round_up(divide_up(tiles->tile_rows, 2), height);
        else
            break;
    }
}

static packing choose_packing(const cpu_product *product)
{
    const cpu_matrix *right = &product->right.matrix;
    const cpu_grid *tiles = &product->tiles;
    bool dense =
        is_stored_as_value(right->type) && view_is_dense(&right->columns) && right->rows.rank == 1;
    const int64_t pitch = view_stride(&right->rows), lanes = product->typed->lanes;
    bool whole_vectors = tiles->columns % lanes == 0 || (pitch == tiles->columns && pitch < lanes &&
                                                         product->depth > product->block_depth);
    /* A weight is held in one form only if the choice ignores the number of rows. */
    const int64_t longest =
        tiles->rows > TILE_ROWS || is_packable(product) ? SHORT_STRIDE : LONG_STRIDE;
    if (product->uses_blas || (dense && pitch <= longest && whole_vectors))
        return product->has_own_tiles ? PACK_IN_TASK : PACK_NEVER;
    if (is_packable(product))
        return PACK_ONCE;
    if (product->has_own_tiles)
        return PACK_IN_TASK;
    if (dense && tiles->rows <= ROW_UNIT)
        return PACK_NEVER;
    bool reused = tiles->rows > (product->slices == 1 ? 1 : 2) * tiles->tile_rows;
    bool fits = product->batches * product->depth * round_up(tiles->columns, GROUP) <= MOST_PACKED;
    return reused && fits ? PACK_IN_LAUNCH : PACK_IN_TASK;
}

/* A large right factor need not be packed whole if tiles are tall enough to repay packing their own
 * panels. They are narrow, so the left factor must need no packing. Sums that cannot lie in the
 * output take scratch memory, which is worth it only where no gradients need the room. */
static bool suits_tall_tiles(const cpu_product *product, int64_t rows, int64_t columns)
{
    const cpu_matrix *left = &product->left.matrix, *right = &product->right.matrix;
    return (sums_in_place(product) || is_constant(product)) && !product->lanewise &&
           left->type == TN_F32 && view_stride(&left->columns) == 1 && rows > TILE_ROWS &&
           right->rows.rank == 1 && right->columns.rank == 1 &&
           product->depth * columns >= SMALLEST_UNPACKED;
}

/* Their rows go a strip at a time past the panels, which stay in the second-level cache. */
static void try_tall_tiles(cpu_product *product)
{
    const int64_t rows = product->tiles.rows, columns = product->tiles.columns;
    const int64_t wanted =
        divide_up(TASKS_FOR_THREAD * kernel_threads(&product->kernel), product->batches);
    cpu_grid tall = {rows, columns, even_share(rows, TALL_ROWS, ROW_UNIT),
                     even_share(columns, 2 * TALL_WIDTH, product->panel_width)};
    if (grid_count(&tall) < wanted)
        tall.tile_width = even_share(columns, TALL_WIDTH, product->panel_width);
    if (2 * grid_count(&tall) < wanted)
        tall.tile_rows = even_share(rows, TALL_ROWS / 2, ROW_UNIT);
    if (2 * grid_count(&tall) < wanted)
        return;
    product->tiles = tall;
    product->strip_rows = smaller(STRIP_ROWS, tall.tile_rows);
    product->packing = product->packing == PACK_ONCE ? PACK_ONCE : PACK_IN_TASK;
}

static bool should_pack_left(const cpu_product *product)
{
    return !is_stored_as_value(product->left.matrix.type) ||
           (has_long_steps(product) && product->tiles.tile_width > product->panel_width);
}

/* A plain matrix that fits the cache whole gains nothing from blocks, and each costs a pass over
 * the sums. */
static bool has_small_left(const cpu_product *product, int64_t rows)
{
    const cpu_view *depth = &product->left.matrix.columns;
    return view_is_dense(depth) && !is_packable(product) &&
           rows * product->depth <= CACHED_ELEMENTS;
}

static void shape_panels(cpu_product *product)
{
    const cpu_layout *layout =
        product->packing == PACK_ONCE
            ? name_layout(&product->kernel, &product->right, product->panel_width, (appendix){0})
            : NULL;
    product->packed =
        layout ? layout->shape
               : (panel_shape){product->depth,        product->tiles.columns,
                               product->depth,        product->panel_width,
                               product->typed->lanes, value_size(product->right.matrix.type)};
}

static void reserve_memory(cpu_product *product)
{
    cpu_kernel *kernel = &product->kernel;
    const cpu_grid *tiles = &product->tiles;
    const int64_t size = value_size(product->left.matrix.type), offset_size = sizeof(int64_t);
    product->tile_pitch = round_up(tiles->tile_width, product->typed->lanes);
    product->row_offsets = reserve_per_worker(kernel, product->strip_rows * offset_size);
    product->depth_offsets = reserve_per_worker(kernel, product->block_depth * offset_size);
    if (!sums_in_place(product) && product->slices == 1)
        product->sums = reserve_per_worker(kernel, tiles->tile_rows * product->tile_pitch * size);
    if (product->packs_left)
        product->left_block = reserve_per_worker(
            kernel, product->strip_rows * round_up(product->block_depth, GROUP) * size);
    int64_t kept_columns =
        product->strip_rows < tiles->tile_rows ? product->tile_pitch : product->panel_width;
    if (product->packing <= PACK_IN_TASK ||
        (product->packing == PACK_ONCE && !is_stored_as_value(product->right.matrix.type)))
        product->right_panel =
            reserve_per_worker(kernel, product->block_depth * kept_columns * size);
    if (product->packing == PACK_IN_LAUNCH)
        product->panels = reserve_shared(kernel, product->batches * product->depth *
                                                     padded_columns(product) * size);
    if (product->slices > 1)
        product->partials =
            reserve_shared(kernel, product->slices * product->batches * tiles->rows *
                                       padded_columns(product) * size);
}

void plan_product(cpu_product *product, const cpu_walk *result_walk, int64_t most_rows)
{
    cpu_kernel *kernel = &product->kernel;
    int64_t rows = view_size(&product->left.matrix.rows);
    int64_t columns = view_size(&product->right.matrix.columns);
    product->typed = kernel->routines->typed[product->left.matrix.type];
    product->batches = view_size(&product->right.batches);
    product->depth = product->slice_depth = view_size(&product->right.matrix.rows);
    product->slices = 1;
    product->uses_blas =
        product->may_use_blas &&
        !(is_packable(product) && value_size(product->left.matrix.type) == sizeof(float)) &&
        blas_accepts(product);
    kernel->cycles += (double)product->batches * (double)(rows + 4) * (double)product->depth *
                      (double)divide_up(columns, product->typed->lanes) / 2;
    if (result_walk) {
        stream_of_output(kernel, &product->result, 0, result_walk);
        if (!product->sum)
            choose_slices(product, rows, columns);
        if (product->slices == 1 && !product->uses_blas)
            product->finish = plan_finish(kernel->op, result_walk);
    }
    const bool tall = result_walk && !product->sum && suits_tall_tiles(product, rows, columns);
    const bool deep =
        tall || columns <= GROUP || has_few_rows(product, rows) || has_small_left(product, rows);
    product->block_depth = even_share(product->slice_depth, deep ? DEEP_BLOCK : BLOCK_DEPTH, GROUP);
    const int64_t lanes = product->typed->lanes;
    product->panel_width = even_share(round_up(columns, lanes), product->typed->panel_width, lanes);
    /* Tiles decide the order of OpenBLAS's sums, and of those of an op that adds tiles up itself,
     * so there they ignore the threads. */
    const int64_t threads = result_walk && !product->uses_blas ? kernel_threads(kernel) : 1;
    const int64_t tasks = has_few_rows(product, rows) ? FEW_ROWS_TASKS : TASKS_FOR_THREAD;
    if (product->has_own_tiles)
        product->tiles.tile_width =
            smaller(columns, round_up(product->tiles.tile_width, product->panel_width));
    else
        choose_tiles(product, rows, columns,
                     threads > 1 || product->uses_blas ? tasks * threads : 1);
    if (most_rows < rows)
        product->tiles.tile_rows = even_share(most_rows, product->tiles.tile_rows, ROW_UNIT);
    product->packing = choose_packing(product);
    product->strip_rows = product->tiles.tile_rows;
    if (tall && product->packing != PACK_NEVER)
        try_tall_tiles(product);
    product->packs_left = should_pack_left(product);
    shape_panels(product);
    reserve_memory(product);
}
