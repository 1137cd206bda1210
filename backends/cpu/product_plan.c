/* Chooses a product's slices, tiles and packing. */
#include "blas.h"
#include "product.h"

enum {
    BLOCK_DEPTH = 384, /* with the two below: both blocks and the sums fit a second-level cache */
    TILE_ROWS = 192,
    TILE_WIDTH = 256,
    NARROW_BLOCK_DEPTH = 1024,
    ROW_UNIT = 24,       /* a multiple of every height of the micro-kernel */
    SHALLOW_TILE = 6144, /* elements of a tile whose epilogue costs as much as its sums */
    SHALLOW_DEPTH = 128,
    SLICE_DEPTH = 1024,
    MOST_SLICES = 32,
    MOST_PARTIALS = 1 << 21, /* elements */
    MOST_PACKED = 1 << 24,   /* elements packed for one launch */
    LONG_STRIDE = 256,       /* elements; rows further apart compete for a few cache sets */
    TASKS_FOR_THREAD = 4,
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

/* The size of equal parts of `total` that are at most `most` and a multiple of `unit`. */
static int64_t even_share(int64_t total, int64_t most, int64_t unit)
{
    return smaller(total, round_up(divide_up(total, divide_up(total, most)), unit));
}

static void choose_tiles(cpu_product *product, int64_t rows, int64_t columns)
{
    const int64_t panel = product->typed->panel_width;
    /* A result that is mostly memory traffic is best written in long pieces. */
    int64_t width = even_share(columns, product->depth <= GROUP ? BLOCK : TILE_WIDTH, panel);
    int64_t most_rows = TILE_ROWS * larger(1, 64 / round_up(width, GROUP));
    if (product->depth <= SHALLOW_DEPTH && !product->uses_blas)
        most_rows = round_up(SHALLOW_TILE / round_up(width, GROUP), ROW_UNIT);
    cpu_grid *tiles = &product->tiles;
    *tiles = (cpu_grid){rows, columns, even_share(rows, most_rows, ROW_UNIT), width};
    /* OpenBLAS's order of summing depends on the tile, so its tiles ignore the threads. */
    int64_t threads = product->uses_blas ? 2 : kernel_threads(&product->kernel);
    while (threads > 1 &&
           grid_count(tiles) * product->batches * product->slices < TASKS_FOR_THREAD * threads) {
        if (tiles->tile_width > larger(panel, product->uses_blas ? 64 : 0))
            tiles->tile_width = round_up(divide_up(tiles->tile_width, 2), panel);
        else if (tiles->tile_rows > 2 * ROW_UNIT)
            tiles->tile_rows = round_up(divide_up(tiles->tile_rows, 2), ROW_UNIT);
        else
            break;
    }
}

static packing choose_packing(const cpu_product *product)
{
    const cpu_matrix *right = &product->right.matrix;
    const tn_operand *operand = product->kernel.op->inputs[product->right.input];
    const cpu_grid *tiles = &product->tiles;
    bool dense =
        is_stored_as_value(right->type) && view_is_dense(&right->columns) && right->rows.rank == 1;
    if (product->uses_blas || (dense && view_stride(&right->rows) <= LONG_STRIDE &&
                               tiles->columns % product->typed->lanes == 0))
        return PACK_NEVER;
    bool repeats = product->batches > 1 && view_stride(&product->right.batches) == 0;
    if (operand->flags & TN_OPERAND_CONSTANT && !repeats)
        return PACK_ONCE;
    if (dense && tiles->rows <= ROW_UNIT)
        return PACK_NEVER;
    bool reused = tiles->rows > tiles->tile_rows && product->slices == 1;
    bool fits = product->batches * product->depth * round_up(tiles->columns, GROUP) <= MOST_PACKED;
    return reused && fits ? PACK_IN_LAUNCH : PACK_IN_TASK;
}

static bool should_pack_left(const cpu_product *product)
{
    const cpu_matrix *left = &product->left.matrix;
    if (!is_stored_as_value(left->type))
        return true;
    return !product->lanewise && left->rows.rank == 1 && left->columns.rank == 1 &&
           view_stride(&left->columns) > LONG_STRIDE && product->depth > SHALLOW_DEPTH &&
           product->tiles.tile_width > product->typed->panel_width;
}

static void reserve_memory(cpu_product *product)
{
    cpu_kernel *kernel = &product->kernel;
    const cpu_grid *tiles = &product->tiles;
    const int64_t size = value_size(product->left.matrix.type), offset_size = sizeof(int64_t);
    const int64_t padded_columns = round_up(tiles->columns, product->typed->lanes);
    product->tile_pitch = round_up(tiles->tile_width, product->typed->lanes);
    product->row_offsets = reserve_per_worker(kernel, tiles->tile_rows * offset_size);
    product->depth_offsets = reserve_per_worker(kernel, product->block_depth * offset_size);
    product->sums = reserve_per_worker(kernel, tiles->tile_rows * product->tile_pitch * size);
    if (product->packs_left)
        product->left_block = reserve_per_worker(
            kernel, tiles->tile_rows * round_up(product->block_depth, GROUP) * size);
    if (product->packing <= PACK_IN_TASK)
        product->right_panel =
            reserve_per_worker(kernel, product->block_depth * product->typed->panel_width * size);
    if (product->packing == PACK_IN_LAUNCH)
        product->panels =
            reserve_shared(kernel, product->batches * product->depth * padded_columns * size);
    if (product->slices > 1)
        product->partials = reserve_shared(kernel, product->slices * product->batches *
                                                       tiles->rows * padded_columns * size);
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
    product->uses_blas = product->may_use_blas && blas_accepts(product);
    kernel->cycles += (double)product->batches * (double)(rows + 4) * (double)product->depth *
                      (double)divide_up(columns, product->typed->lanes) / 2;
    if (result_walk) {
        stream_of_output(kernel, &product->result, 0, result_walk);
        choose_slices(product, rows, columns);
    }
    int64_t deepest = columns <= GROUP ? NARROW_BLOCK_DEPTH : BLOCK_DEPTH;
    product->block_depth = even_share(product->slice_depth, deepest, GROUP);
    choose_tiles(product, rows, columns);
    product->tiles.tile_rows = even_share(most_rows, product->tiles.tile_rows, ROW_UNIT);
    product->packing = choose_packing(product);
    product->packs_left = should_pack_left(product);
    reserve_memory(product);
}
