/* Plans the product kernel that multiplies tiles in shared memory with ordinary arithmetic. The
 * tiling is the one that a rough model of a multiprocessor expects to finish first. */
#include "dialect.h"
#include "product.h"

#include <inttypes.h>
#include <math.h>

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

/* The vectors of padding after every fourth k, which avoid bank conflicts in a transposing store.
 */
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

/* What a thread spends to bring one element of a factor to shared memory. */
static double instructions_to_load(const gpu_tiled_tuning *tuning, const gpu_factor *factor)
{
    double storing = gpu_runs_along_depth(factor) ? tuning->transposed_store_instructions
                                                  : tuning->store_instructions;
    if (!factor->patches.window)
        return storing + tuning->load_instructions;
    return storing + (gpu_has_scalar_patches(factor) ? tuning->patch_scalar_instructions
                                                     : tuning->patch_vector_instructions);
}

static double sums_per_thread(const tiling *choice)
{
    return (double)(choice->thread_rows * choice->thread_columns);
}

/* The values of the next step's tiles that each thread holds in registers. */
static double prefetched_per_thread(const tiling *choice)
{
    const gpu_tile *tile = &choice->tile;
    return (double)((tile->rows + tile->columns) * tile->depth) / (double)group_size_of(choice);
}

static bool holds_too_much(const gpu_target *target, const gpu_product *product,
                           const tiling *choice)
{
    const gpu_tiled_tuning *tuning = target->tuning.tiled;
    double threads = (double)group_size_of(choice), most = target->tuning.thread->most_prefetched;
    if (gpu_has_scalar_patches(&product->left) || gpu_has_scalar_patches(&product->right))
        most = fmin(most, target->tuning.thread->most_gathered);
    bool transposes = gpu_runs_along_depth(&product->left) || gpu_runs_along_depth(&product->right);
    if (sums_per_thread(choice) >= tuning->large_sums)
        most = fmin(most, transposes
                              ? threads / tuning->threads_per_transposed_prefetch
                              : tuning->large_prefetch + threads / tuning->threads_per_prefetch);
    return prefetched_per_thread(choice) > most ||
           sums_per_thread(choice) > target->tuning.thread->most_sums;
}

/* Whether a full group of large tiles leaves registers for a second, which then hides its waits. */
static bool runs_in_pairs(const gpu_target *target, const gpu_product *product,
                          const tiling *choice)
{
    const gpu_tiled_tuning *tuning = target->tuning.tiled;
    return target->dialect->flags & TN_GPU_SAVES_REGISTERS &&
           sums_per_thread(choice) >= tuning->large_sums &&
           group_size_of(choice) == tuning->paired_group_size &&
           prefetched_per_thread(choice) == tuning->large_prefetch &&
           !product->left.patches.window && !product->right.patches.window &&
           !(gpu_runs_along_depth(&product->left) && gpu_runs_along_depth(&product->right));
}

/* The groups that one multiprocessor has the registers and shared memory to hold at once. */
static double most_resident(const gpu_target *target, const gpu_product *product,
                            const tiling *choice)
{
    const gpu_tiled_tuning *tuning = target->tuning.tiled;
    double sums = sums_per_thread(choice), prefetched = prefetched_per_thread(choice);
    double registers =
        sums >= tuning->large_sums
            ? tuning->large_registers + tuning->large_registers_per_prefetch * prefetched
            : tuning->other_registers + sums + prefetched;
    double unit_bytes = target->shared_bytes * fmax(1, target->dialect->shared_memory_multiple);
    return fmax(1, floor(fmin(tuning->unit_registers / ((double)group_size_of(choice) * registers),
                              unit_bytes / (double)(shared_quads(choice) * quad_bytes(product)))));
}

static double slowdown_of(const gpu_tiled_tuning *tuning, const tiling *choice)
{
    double sums = sums_per_thread(choice);
    bool narrow = (double)gpu_min(choice->tile.rows, choice->tile.columns) < tuning->narrow_extent;
    if (narrow || sums < tuning->small_sums)
        return tuning->small_slowdown;
    return sums < tuning->large_sums ? tuning->medium_slowdown : tuning->large_slowdown;
}

static double load_latency(const gpu_target *target, const gpu_product *product)
{
    const gpu_tiled_tuning *tuning = target->tuning.tiled;
    bool cached = gpu_footprint(product->left.operand) + gpu_footprint(product->right.operand) <
                  tuning->unit_cache_bytes * target->compute_units;
    return cached ? tuning->cache_latency : tuning->memory_latency;
}

static double estimate(const gpu_target *target, const gpu_product *product, const tiling *choice)
{
    const gpu_tiled_tuning *tuning = target->tuning.tiled;
    const gpu_tile *tile = &choice->tile;
    double rows = (double)tile->rows, columns = (double)tile->columns, depth = (double)tile->depth;
    double threads = (double)group_size_of(choice), slices = (double)choice->slices;
    double sums = sums_per_thread(choice);
    double groups = (double)gpu_divide_up(gpu_tile_count(product, *tile), target->compute_units);
    double steps = (double)gpu_divide_up(product->depth, tile->depth * tile->splits);
    double resident = fmin(groups, most_resident(target, product, choice));

    /* These count one thread's instructions in one step. */
    double multiplying = sums * depth / slices;
    double loading = depth / threads *
                     (rows * instructions_to_load(tuning, &product->left) +
                      columns * instructions_to_load(tuning, &product->right));
    double slowdown = choice->stages == 2 && runs_in_pairs(target, product, choice)
                          ? tuning->paired_slowdown
                          : slowdown_of(tuning, choice);
    double instructions = multiplying * slowdown + loading + tuning->step_instructions;

    /* A step is bound by issuing instructions, by the latency of its loads, or by bandwidth. */
    double issuing =
        instructions * fmax(threads * resident, tuning->least_busy_threads) / tuning->unit_lanes;
    double waiting = load_latency(target, product) + loading;
    double lines =
        (product->left.patches.window ? 0 : rows) + (product->right.patches.window ? 0 : columns);
    double reading = lines * depth * resident / tuning->reads_per_cycle;
    double step = fmax(issuing, fmax(waiting, reading));

    double adding = 0;
    if (slices > 1)
        adding = sums * threads * resident / tuning->slice_sums_per_cycle +
                 tuning->slice_cycles * slices;
    double finishing =
        tuning->group_cycles + rows * columns * resident / tuning->writes_per_cycle + adding;
    /* The code for loading appears twice: before the loop and inside it. */
    double cycles = tuning->code_fetch_cycles * (multiplying + 2 * loading) +
                    groups / resident * (steps * step + finishing);
    if (tile->splits > 1) {
        double partials = (double)tn_operand_elements(product->result) * (double)tile->splits;
        cycles +=
            tuning->split_cycles + partials / (tuning->partials_per_cycle * target->compute_units);
    }
    return cycles;
}

/* ---- The search ----------------------------------------------------------------------------- */

typedef struct search {
    const gpu_target *target;
    const gpu_tiled_tuning *tuning;
    const gpu_product *product;
    tiling best;
    double best_cycles;
} search;

static void try_splits(search *state, tiling choice)
{
    const gpu_product *product = state->product;
    int64_t least = gpu_least_splits(state->target, product, choice.slices);
    int64_t tiles = gpu_tile_count(product, choice.tile);
    for (int64_t groups_each = 0, tried = 0; groups_each <= state->tuning->most_groups_per_unit;
         groups_each++) {
        choice.tile.splits = gpu_max(least, groups_each * state->target->compute_units / tiles);
        choice.tile = gpu_even_splits(product, choice.tile);
        if (choice.tile.splits == tried)
            continue;
        tried = choice.tile.splits;
        double cycles = estimate(state->target, product, &choice);
        if (cycles < state->best_cycles) {
            state->best = choice;
            state->best_cycles = cycles;
        }
    }
}

/* Completes a choice that lacks only its stages and splits. */
static void try_stages(search *state, tiling choice)
{
    const gpu_target *target = state->target;
    const gpu_product *product = state->product;
    choice.stages = choice.tile.depth < product->depth || gpu_sizes_vary(product->op) ? 2 : 1;
    int64_t groups =
        runs_in_pairs(target, product, &choice) ? 1 : state->tuning->double_buffered_groups;
    if (shared_quads(&choice) * quad_bytes(product) > target->shared_bytes / groups)
        choice.stages = 1;
    if (shared_quads(&choice) * quad_bytes(product) <= target->shared_bytes &&
        !holds_too_much(target, product, &choice))
        try_splits(state, choice);
}

/* Completes a choice whose tile and thread shapes are set. */
static void try_shape(search *state, tiling choice)
{
    const gpu_target *target = state->target;
    const gpu_tiled_tuning *tuning = state->tuning;
    choice.slices = 1;
    int64_t team = group_size_of(&choice),
            largest = gpu_group_size(target, target->tuning.tile_threads);
    for (int64_t threads = gpu_max(team, largest / 2); threads <= largest; threads *= 2) {
        choice.slices = threads / team;
        int64_t shallowest = gpu_power_of_two(gpu_max(tuning->least_depth, choice.slices));
        int64_t deepest =
            gpu_max(tuning->usual_most_depth,
                    gpu_min(tuning->depth_per_slice * choice.slices, tuning->most_depth));
        for (int64_t depth = shallowest; depth <= deepest; depth *= 2) {
            choice.tile.depth = depth;
            try_stages(state, choice);
        }
    }
}

static void try_usual(search *state)
{
    for (const gpu_tiling *row = state->tuning->usual; row->rows; row++) {
        tiling choice = {{row->rows, row->columns, row->depth, 1},
                         row->thread.rows,
                         row->thread.columns,
                         row->slices,
                         1};
        if (group_size_of(&choice) <= state->target->max_group_size)
            try_stages(state, choice);
    }
}

static void try_all(search *state)
{
    const gpu_tiled_tuning *tuning = state->tuning;
    const gpu_product *product = state->product;
    int64_t most_rows =
        gpu_min(tuning->most_extent, gpu_power_of_two(gpu_max(product->left.extent, 4)));
    int64_t most_columns =
        gpu_min(tuning->most_extent, gpu_power_of_two(gpu_max(product->right.extent, 4)));
    for (const gpu_thread_shape *shape = tuning->thread_shapes; shape->rows; shape++) {
        for (int64_t rows = shape->rows; rows <= most_rows; rows *= 2)
            for (int64_t columns = shape->columns; columns <= most_columns; columns *= 2)
                try_shape(state,
                          (tiling){{rows, columns, 0, 1}, shape->rows, shape->columns, 1, 1});
    }
}

static bool choose(const gpu_target *target, const gpu_product *product, tiling *choice)
{
    search state = {.target = target,
                    .tuning = target->tuning.tiled,
                    .product = product,
                    .best_cycles = INFINITY};
    if (gpu_sizes_vary(product->op))
        try_usual(&state);
    if (state.best_cycles == INFINITY)
        try_all(&state);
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
    if (target->tuning.thread->finishes_singly)
        gpu_define(builder, "FINISHES_SINGLY", true);
    const tn_operand *partials = gpu_emit_product(builder, product, tile);
    gpu_shared(builder, "number4", (size_t)quad_bytes(product), "tiles", shared_quads(&choice));
    emit_side(builder, "left", &product->left, tile.rows);
    emit_side(builder, "right", &product->right, tile.columns);
    gpu_include(builder, "product_tiled.kernel");
    *status = gpu_end_product(builder, target, product, partials);
    return true;
}
