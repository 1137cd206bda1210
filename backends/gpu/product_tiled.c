/* Plans the product kernel that multiplies tiles in shared memory with ordinary arithmetic. The
 * tiling is the one that a rough model of a multiprocessor expects to finish first. */
#include "dialect.h"
#include "product.h"

#include <inttypes.h>
#include <math.h>

enum { CACHE_BYTES_EACH = 256 << 10 }; /* of the last level, for each multiprocessor */

typedef struct tiling {
    gpu_tile tile;
    int64_t thread_rows, thread_columns; /* of the result, for one thread */
    int64_t slices;                      /* teams of one group that share out a tile's k */
    int64_t stages;                      /* copies of the tiles in shared memory */
} tiling;

static int64_t group_size_of(const tiling *choice)
{
    return choice->tile.rows / choice->thread_rows *
           (choice->tile.columns / choice->thread_columns) * choice->slices;
}

/* Quads after every fourth k, which spread a transposing store over all memory banks. */
static int64_t padding_of(const tiling *choice)
{
    return gpu_max(1, 32 / choice->tile.depth);
}

static int64_t shared_quads(const tiling *choice)
{
    const gpu_tile *tile = &choice->tile;
    int64_t stage = (tile->rows + tile->columns + 2 * padding_of(choice)) * tile->depth / 4;
    int64_t sums = choice->slices > 1 ? choice->slices * tile->rows * tile->columns / 4 : 0;
    return gpu_max(stage * choice->stages, sums);
}

static int64_t quad_bytes(const gpu_product *product)
{
    return 4 * (int64_t)tn_type_size(tn_type_widen(product->result->type));
}

/* ---- The model, in clock cycles -------------------------------------------------------------- */

/* For one element of a factor, on one thread. */
static double instructions_to_load(const gpu_factor *factor)
{
    double storing = gpu_runs_along_depth(factor) ? 2 : 1;
    if (!factor->patches.window)
        return storing + 2;
    bool in_quads = factor->patches.channels_innermost && factor->operand->shape[2] % 4 == 0;
    return storing + (in_quads ? 5 : 20);
}

/* The groups that one multiprocessor has the registers and shared memory to hold at once. */
static double most_resident(const gpu_target *target, const gpu_product *product,
                            const tiling *choice, double registers)
{
    double pool = target->shared_bytes * fmax(1, target->dialect->shared_memory_multiple);
    return fmax(1, floor(fmin(65536 / ((double)group_size_of(choice) * registers),
                              pool / (double)(shared_quads(choice) * quad_bytes(product)))));
}

static double estimate(const gpu_target *target, const gpu_product *product, const tiling *choice)
{
    const gpu_tile *tile = &choice->tile;
    double rows = (double)tile->rows, columns = (double)tile->columns, depth = (double)tile->depth;
    double threads = (double)group_size_of(choice), slices = (double)choice->slices;
    double sums = (double)(choice->thread_rows * choice->thread_columns);
    double groups = (double)gpu_divide_up(gpu_tile_count(product, *tile), target->compute_units);
    double steps = (double)gpu_divide_up(product->depth, tile->depth * tile->splits);
    double staged = (rows + columns) * depth / threads;
    double registers = sums >= 64 ? 100 + 3 * staged : 40 + sums + staged;
    bool transposes = gpu_runs_along_depth(&product->left) || gpu_runs_along_depth(&product->right);
    /* The largest shares of the result leave few registers for a tile on its way. A software driver
     * spends its time compiling, once more for each quad that a thread loads or stores. */
    if ((sums >= 64 && staged > (transposes ? threads / 8 : 16 + threads / 16)) ||
        (target->is_software && staged > 16))
        return INFINITY;
    double resident = fmin(groups, most_resident(target, product, choice, registers));

    /* A thread's instructions in one step. Smaller shares of the result wait for shared memory. */
    double multiplying = sums * depth / slices;
    double loading = depth / threads *
                     (rows * instructions_to_load(&product->left) +
                      columns * instructions_to_load(&product->right));
    bool narrow = fmin(rows, columns) < 16;
    double slowdown = narrow || sums < 32 ? 2 : sums < 64 ? 1.65 : 1.3;
    double issuing = (multiplying * slowdown + loading + 60) * fmax(threads * resident, 192) / 128;
    double reading =
        (product->left.patches.window ? 0 : rows) + (product->right.patches.window ? 0 : columns);
    bool cached = gpu_footprint(product->left.operand) + gpu_footprint(product->right.operand) <
                  CACHE_BYTES_EACH * (int64_t)target->compute_units;
    double step =
        fmax(issuing, fmax((cached ? 600 : 1400) + loading, reading * depth * resident / 4));
    double adding = slices > 1 ? sums * threads * resident / 8 + 8 * slices : 0;
    double finishing = 1000 + rows * columns * resident / 16 + adding;
    /* Code comes from memory the first time it runs, which a short kernel notices. */
    double cycles =
        4 * (multiplying + 2 * loading) + groups / resident * (steps * step + finishing);
    if (tile->splits > 1) {
        double partials = (double)tn_operand_elements(product->result) * (double)tile->splits;
        cycles += 6000 + partials / (2.0 * target->compute_units);
    }
    return cycles;
}

/* ---- The search ----------------------------------------------------------------------------- */

typedef struct search {
    const gpu_target *target;
    const gpu_product *product;
    tiling best;
    double best_cycles;
} search;

static void try_splits(search *state, tiling choice)
{
    const gpu_product *product = state->product;
    int64_t least = gpu_least_splits(state->target, product, choice.slices);
    int64_t tiles = gpu_tile_count(product, choice.tile);
    for (int64_t groups_each = 0; groups_each <= 4; groups_each++) {
        int64_t splits = groups_each * state->target->compute_units / tiles;
        if (groups_each > 0 && splits <= least)
            continue;
        choice.tile.splits = gpu_max(least, splits);
        choice.tile = gpu_even_splits(product, choice.tile);
        double cycles = estimate(state->target, product, &choice);
        if (cycles < state->best_cycles) {
            state->best = choice;
            state->best_cycles = cycles;
        }
    }
}

/* Completes a choice whose tile and thread shapes are set. */
static void try_shape(search *state, tiling choice)
{
    const gpu_target *target = state->target;
    choice.slices = 1;
    int64_t team = group_size_of(&choice), largest = gpu_group_size(target, 256);
    for (int64_t threads = gpu_max(team, largest / 2); threads <= largest; threads *= 2) {
        choice.slices = threads / team;
        int64_t shallowest = gpu_max(8, choice.slices);
        int64_t deepest = gpu_max(32, gpu_min(16 * choice.slices, 256));
        for (int64_t depth = shallowest; depth <= deepest; depth *= 2) {
            choice.tile.depth = depth;
            choice.stages = depth < state->product->depth ? 2 : 1;
            if (shared_quads(&choice) * quad_bytes(state->product) > target->shared_bytes / 3)
                choice.stages = 1;
            if (shared_quads(&choice) * quad_bytes(state->product) <= target->shared_bytes)
                try_splits(state, choice);
        }
    }
}

static bool choose(const gpu_target *target, const gpu_product *product, tiling *choice)
{
    static const int64_t thread_shapes[][2] = {{4, 4}, {8, 4}, {8, 8}};
    search state = {.target = target, .product = product, .best_cycles = INFINITY};
    int64_t most_rows = gpu_min(256, gpu_power_of_two(gpu_max(product->left.extent, 4)));
    int64_t most_columns = gpu_min(256, gpu_power_of_two(gpu_max(product->right.extent, 4)));
    for (size_t i = 0; i < sizeof thread_shapes / sizeof *thread_shapes; i++) {
        const int64_t *shape = thread_shapes[i];
        for (int64_t rows = shape[0]; rows <= most_rows; rows *= 2)
            for (int64_t columns = shape[1]; columns <= most_columns; columns *= 2)
                try_shape(&state, (tiling){{rows, columns, 0, 1}, shape[0], shape[1], 1, 1});
    }
    *choice = state.best;
    return choice->thread_rows > 0;
}

static void emit_side(gpu_builder *builder, const char *side, const gpu_factor *factor,
                      int64_t tile)
{
    gpu_emit_factor(builder, side, factor, tile, gpu_runs_along_depth(factor));
    gpu_include_for(builder, "tile_staging.kernel", side);
}

bool gpu_plan_tiled(gpu_builder *builder, const gpu_target *target, const gpu_product *product,
                    tn_status *status)
{
    tiling choice;
    if (!choose(target, product, &choice))
        return false;
    gpu_tile tile = choice.tile;
    gpu_begin(builder, "product_tiled", (uint32_t)group_size_of(&choice),
              gpu_tile_count(product, tile));
    gpu_name(builder,
             "tiles %" PRId64 "x%" PRId64 "x%" PRId64 ", %" PRId64 "x%" PRId64 " a thread, %" PRId64
             " slices, %" PRId64 " splits",
             tile.rows, tile.columns, tile.depth, choice.thread_rows, choice.thread_columns,
             choice.slices, tile.splits);
    gpu_define(builder, "THREAD_ROWS", choice.thread_rows);
    gpu_define(builder, "THREAD_COLUMNS", choice.thread_columns);
    gpu_define(builder, "SLICES", choice.slices);
    gpu_define(builder, "STAGES", choice.stages);
    gpu_define(builder, "PADDING", padding_of(&choice));
    const tn_operand *partials = gpu_emit_product(builder, product, tile);
    gpu_shared(builder, "number4", (size_t)quad_bytes(product), "tiles", shared_quads(&choice));
    emit_side(builder, "left", &product->left, tile.rows);
    emit_side(builder, "right", &product->right, tile.columns);
    gpu_include(builder, "product_tiled.kernel");
    *status = gpu_end_product(builder, target, product, partials);
    return true;
}
