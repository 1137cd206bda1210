/* Plans the product kernels that use Vulkan's cooperative matrices: for f16 and bf16, and for f32
 * in the half and split precisions. */
#include "fragments.h"
#include "product.h"

#include <inttypes.h>
#include <math.h>

/* The kernel files are written for these sizes, so they are not in the tuning table. */
enum {
    PADDING = GPU_FRAGMENT_PADDING,
    PACK_FRAGMENTS = 4, /* fragments along each side of a tile that is being packed */
    PACK_SUBGROUPS = 4, /* subgroups that pack one such tile */
};

typedef struct plan {
    const gpu_target *target;
    const gpu_product *product;
    bool split, packed;
    gpu_fragment_layout shape;
    gpu_tile tile;
} plan;

static int64_t group_size_of(const plan *choice)
{
    return choice->shape.subgroup_rows * choice->shape.subgroup_columns *
           choice->target->subgroup_size;
}

static int64_t plane_bytes(const gpu_factor *factor, int64_t outer, int64_t depth)
{
    return 2 *
           (gpu_runs_along_depth(factor) ? outer * (depth + PADDING) : depth * (outer + PADDING));
}

/* The tiles' shared memory is reused to pass each subgroup's sums to its threads, one row of
 * fragments at a time, so it must be large enough for either. */
static int64_t tile_bytes(const plan *choice)
{
    const gpu_tile *tile = &choice->tile;
    const gpu_fragment_layout *shape = &choice->shape;
    int64_t planes = plane_bytes(&choice->product->left, tile->rows, tile->depth) +
                     plane_bytes(&choice->product->right, tile->columns, tile->depth);
    int64_t strips = shape->subgroup_rows * choice->target->matrices.m *
                     (tile->columns + 4 * shape->subgroup_columns) * 4;
    return choice->packed ? strips : gpu_max(planes * (choice->split ? 2 : 1), strips);
}

static bool has_octets(const gpu_product *product)
{
    return gpu_factor_has_octets(&product->left) && gpu_factor_has_octets(&product->right);
}

/* Split precision has two sums for each element, and octets are two values to a register. */
static int64_t held_registers(const plan *choice)
{
    const gpu_tile *tile = &choice->tile;
    int64_t sums = tile->rows * tile->columns * (choice->split ? 2 : 1);
    int64_t staged =
        (tile->rows + tile->columns) * tile->depth / (has_octets(choice->product) ? 2 : 1);
    return (sums + staged) / group_size_of(choice);
}

static bool fits(const plan *choice)
{
    const gpu_tile *tile = &choice->tile;
    int64_t exponents = choice->split ? 4 * (tile->rows + tile->columns) : 0;
    int64_t threads = group_size_of(choice);
    return threads <= choice->target->max_group_size &&
           tile_bytes(choice) + exponents <= choice->target->shared_bytes &&
           (choice->packed ||
            (gpu_min(tile->rows, tile->columns) * tile->depth % (8 * threads) == 0 &&
             held_registers(choice) <= choice->target->tuning.cooperative->most_held_registers));
}

static double estimate(const plan *choice)
{
    const gpu_tile *tile = &choice->tile;
    const gpu_product *product = choice->product;
    const gpu_cooperative_tuning *tuning = choice->target->tuning.cooperative;
    double units = choice->target->compute_units;
    double groups = ceil((double)gpu_tile_count(product, *tile) / units);
    double depth = (double)gpu_round_up(gpu_divide_up(product->depth, tile->splits), tile->depth);
    double slowdown = groups < 2 ? tuning->single_group_slowdown : 1;
    int64_t scalars = tile->rows * gpu_has_scalar_patches(&product->left) +
                      tile->columns * gpu_has_scalar_patches(&product->right);
    double multiplying = (double)(tile->rows * tile->columns) * (depth + tuning->overhead_depth) /
                         choice->shape.rate;
    double cycles =
        groups * slowdown * (multiplying + (double)scalars * depth * tuning->patch_scalar_cycles);
    if (tile->splits > 1) {
        double partials = (double)(tn_operand_elements(product->result) * tile->splits);
        cycles += tuning->split_cycles + partials / (tuning->partials_per_cycle * units);
    }
    return cycles;
}

static void set_layout(plan *choice, gpu_fragment_layout shape)
{
    const tn_gpu_matrices *matrices = &choice->target->matrices;
    choice->shape = shape;
    choice->tile = (gpu_tile){shape.fragment_rows * shape.subgroup_rows * matrices->m,
                              shape.fragment_columns * shape.subgroup_columns * matrices->n,
                              shape.fragment_depth * matrices->k, 1};
}

static bool choose(plan *best)
{
    const gpu_product *product = best->product;
    int64_t least = gpu_least_splits(best->target, product, 1);
    double best_cycles = INFINITY;
    const gpu_cooperative_tuning *tuning = best->target->tuning.cooperative;
    const gpu_precision_tuning *precision = best->split ? &tuning->split : &tuning->plain;
    const gpu_fragment_layout *layouts =
        best->packed ? precision->packed_layouts : precision->layouts;
    for (const gpu_fragment_layout *shape = layouts; shape->fragment_rows; shape++) {
        plan choice = *best;
        set_layout(&choice, *shape);
        int64_t tiles = gpu_tile_count(product, choice.tile);
        for (int64_t groups_each = 0; groups_each <= tuning->most_groups_per_unit && fits(&choice);
             groups_each++) {
            choice.tile.splits = gpu_max(least, groups_each * best->target->compute_units / tiles);
            choice.tile.splits = gpu_even_splits(product, choice.tile).splits;
            if (estimate(&choice) < best_cycles) {
                best_cycles = estimate(&choice);
                *best = choice;
            }
        }
    }
    return best_cycles < INFINITY;
}

static bool is_split(const gpu_product *product)
{
    return product->result->type == TN_F32 && product->op->precision == TN_PRECISION_SPLIT;
}

/* Small or narrow products finish sooner on the ordinary kernel, which is also more precise. */
bool gpu_suits_cooperative(const gpu_target *target, const gpu_product *product)
{
    const gpu_cooperative_tuning *tuning = target->tuning.cooperative;
    const gpu_precision_tuning *precision = is_split(product) ? &tuning->split : &tuning->plain;
    int64_t narrowest =
        gpu_min(gpu_min(product->left.extent, product->right.extent), product->depth);
    double work = (double)tn_operand_elements(product->result) * (double)product->depth;
    return gpu_has_matrices_for(target, product->result->type, product->op->precision) &&
           narrowest >= precision->least_fragments * target->matrices.m &&
           work >= precision->least_work * target->compute_units;
}

bool gpu_suits_packed(const gpu_target *target, const gpu_product *product)
{
    const gpu_cooperative_tuning *tuning = target->tuning.cooperative;
    const tn_gpu_matrices *matrices = &target->matrices;
    double work = (double)tn_operand_elements(product->result) * (double)product->depth;
    double rows = (double)product->left.extent, columns = (double)product->right.extent;
    int64_t side = PACK_FRAGMENTS * (int64_t)matrices->m;
    bool can_pack = PACK_SUBGROUPS * target->subgroup_size <= target->max_group_size &&
                    4 * side * (side + PADDING + 1) <= target->shared_bytes;
    return gpu_suits_cooperative(target, product) && matrices->is_spread && can_pack &&
           matrices->m == matrices->n && matrices->m == matrices->k &&
           matrices->m * matrices->k == 8 * target->subgroup_size &&
           !product->left.patches.window && !product->right.patches.window &&
           rows * columns / (rows + columns) >= target->tuning.packed_least_uses &&
           work >= tuning->packed_least_work * target->compute_units;
}

/* ---- Split precision: the largest magnitude in each row of a factor -------------------------- */

static const tn_operand *plan_magnitudes(gpu_builder *builder, const gpu_target *target,
                                         const gpu_factor *given, bool independent)
{
    const gpu_cooperative_tuning *tuning = target->tuning.cooperative;
    gpu_factor factor = *given;
    factor.extent = gpu_extent(given->operand, given->outer);
    factor.patches = (gpu_patches){0};
    bool along_depth = gpu_runs_along_depth(&factor);
    int64_t batch = gpu_extent(factor.operand, factor.batch);
    int64_t depth = gpu_extent(factor.operand, factor.depth);
    uint32_t group_size = gpu_group_size(target, tuning->magnitude_group_size);
    int64_t across = gpu_min(tuning->magnitude_rows, group_size);
    int64_t tile = along_depth ? across : 4 * across;
    int64_t tiles = batch * gpu_divide_up(factor.extent, tile);
    int64_t parts = gpu_min(
        gpu_divide_up(tuning->magnitude_groups_per_unit * target->compute_units, tiles),
        gpu_min(tuning->magnitude_most_parts, gpu_divide_up(depth, tuning->magnitude_part_depth)));
    int64_t shape[] = {batch, parts, gpu_round_up(factor.extent, tile)};
    const tn_operand *magnitudes = gpu_scratch(builder, TN_F32, 3, shape);
    gpu_view view = gpu_view_of_axes(3, 2);

    gpu_begin(builder, "magnitudes", group_size, tiles * parts);
    if (independent)
        gpu_independent(builder);
    gpu_loops(builder, depth / parts * across / group_size + group_size);
    gpu_define_type(builder, "number", TN_F32);
    gpu_define_size(builder, "DEPTH", depth);
    gpu_define(builder, "RAGGED_DEPTH", true);
    gpu_define_size(builder, "PARTS", parts);
    gpu_define(builder, "ACROSS", across);
    gpu_shared(builder, "float4", 16, "largest", group_size);
    gpu_emit_factor(builder, "source", &factor, tile, along_depth);
    gpu_writer(builder, "magnitude", magnitudes, &view);
    gpu_include(builder, "magnitudes.kernel");
    gpu_end(builder);
    return magnitudes;
}

static void emit_scales(gpu_builder *builder, const char *side, const gpu_factor *factor,
                        const tn_operand *magnitudes, int64_t tile)
{
    const gpu_patches *patches = &factor->patches;
    int64_t scales = gpu_extent(factor->operand, factor->outer);
    bool interleaved = patches->sums_positions && patches->channels_innermost;
    gpu_view view = gpu_view_of_axes(3, 2);
    gpu_define_size(builder, gpu_name_for(side, "SCALES").text, scales);
    gpu_define_size(builder, gpu_name_for(side, "SCALE_RUN").text,
                    interleaved ? 1 : factor->extent / scales);
    gpu_define_size(builder, gpu_name_for(side, "SCALE_PARTS").text, magnitudes->shape[1]);
    gpu_reader(builder, gpu_name_for("magnitude", side).text, magnitudes, &view);
    gpu_shared(builder, "int", 4, gpu_name_for("exponents", side).text, tile);
    gpu_include_for(builder, "exponents.kernel", side);
}

/* ---- The product ---------------------------------------------------------------------------- */

static void emit_side(gpu_builder *builder, const char *side, const gpu_factor *factor,
                      const tn_operand *magnitudes, int64_t tile, bool octets)
{
    if (octets)
        gpu_emit_octets(builder, side, factor);
    gpu_emit_factor(builder, side, factor, tile, gpu_runs_along_depth(factor));
    if (magnitudes)
        emit_scales(builder, side, factor, magnitudes, tile);
    gpu_include_for(builder, "fragment_staging.kernel", side);
}

static void emit_fragments(gpu_builder *builder, const plan *choice, bool octets,
                           int64_t shared_bytes)
{
    gpu_define(builder, "PLANES", choice->split ? 2 : 1);
    gpu_emit_fragments(builder, choice->target, choice->product->result->type, octets,
                       shared_bytes);
}

/* Starts the dispatch that multiplies, and gives the scratch for its splits. */
static const tn_operand *begin_product(gpu_builder *builder, const plan *choice, bool octets)
{
    gpu_tile tile = choice->tile;
    const char *type = choice->product->result->type == TN_BF16 ? "bf16" : "f16";
    gpu_begin(builder, "product_cooperative", (uint32_t)group_size_of(choice),
              gpu_tile_count(choice->product, tile));
    gpu_name(builder,
             "cooperative %s%s tiles %" PRId64 "x%" PRId64 "x%" PRId64 ", %" PRId64 " splits",
             choice->packed ? "packed " : "", choice->split ? "split" : type, tile.rows,
             tile.columns, tile.depth, tile.splits);
    gpu_define(builder, "FRAGMENT_ROWS", choice->shape.fragment_rows);
    gpu_define(builder, "FRAGMENT_COLUMNS", choice->shape.fragment_columns);
    emit_fragments(builder, choice, octets, tile_bytes(choice));
    return gpu_emit_product(builder, choice->product, tile);
}

static tn_status plan_shared(gpu_builder *builder, const plan *choice,
                             const tn_operand *const magnitudes[2])
{
    const gpu_product *product = choice->product;
    bool octets = has_octets(product);
    const tn_operand *partials = begin_product(builder, choice, octets);
    emit_side(builder, "left", &product->left, magnitudes[0], choice->tile.rows, octets);
    emit_side(builder, "right", &product->right, magnitudes[1], choice->tile.columns, octets);
    gpu_include(builder, "fragment_sums.kernel");
    gpu_include(builder, "product_cooperative.kernel");
    return gpu_end_product(builder, choice->target, product, partials);
}

/* ---- Packed factors ------------------------------------------------------------------------- */

/* The number of fragments along k in each matrix of a packed factor. */
static int64_t packed_depth(const plan *choice)
{
    const gpu_tile *tile = &choice->tile;
    int64_t steps = gpu_divide_up(choice->product->depth, tile->depth * tile->splits);
    return gpu_round_up(steps * tile->splits * choice->shape.fragment_depth, PACK_FRAGMENTS);
}

/* Gives the packed factor, as words: [layers along k, rows of fragments, words of each]. */
static const tn_operand *plan_packing(gpu_builder *builder, const plan *choice, bool is_left,
                                      const tn_operand *magnitudes)
{
    const gpu_target *target = choice->target;
    const gpu_product *product = choice->product;
    const gpu_factor *factor = is_left ? &product->left : &product->right;
    int64_t size = target->matrices.m, side = PACK_FRAGMENTS * size, planes = choice->split ? 2 : 1;
    int64_t extent =
        gpu_round_up(factor->extent, is_left ? choice->tile.rows : choice->tile.columns);
    int64_t layers = product->batch_size * packed_depth(choice);
    int64_t shape[] = {layers, extent / size, planes * size * size / 2};
    const tn_operand *packed = gpu_scratch(builder, TN_I32, 3, shape);
    bool octets = gpu_factor_has_octets(factor);

    gpu_begin(builder, "pack_fragments", PACK_SUBGROUPS * target->subgroup_size,
              layers / PACK_FRAGMENTS * (extent / side));
    if (!is_left)
        gpu_independent(builder);
    gpu_define_type(builder, "number", TN_F32);
    gpu_define(builder, "IS_LEFT", is_left);
    gpu_define_size(builder, "DEPTH", product->depth);
    gpu_define_known(builder, "RAGGED_DEPTH", packed_depth(choice) * size - product->depth);
    gpu_define(builder, "TILE_DEPTH", side);
    gpu_define_size(builder, "PACKED_DEPTH", packed_depth(choice));
    gpu_define_size(builder, "PACKED_EXTENT", shape[1]);
    gpu_define_size(builder, "packed_START", packed->offset / 4);
    gpu_buffer(builder, "packed", packed, true);
    emit_fragments(builder, choice, octets, planes * plane_bytes(factor, side, side));
    emit_side(builder, "given", factor, magnitudes, side, octets);
    gpu_include(builder, "pack_fragments.kernel");
    gpu_end(builder);
    return packed;
}

static void emit_packed_side(gpu_builder *builder, const char *side, const gpu_factor *factor,
                             const tn_operand *packed, const tn_operand *magnitudes, int64_t tile)
{
    gpu_buffer(builder, side, packed, false);
    gpu_define_size(builder, gpu_name_for(side, "START").text, packed->offset / 4);
    gpu_define_size(builder, gpu_name_for(side, "PACKED_EXTENT").text, packed->shape[1]);
    gpu_define_size(builder, gpu_name_for(side, "EXTENT").text, factor->extent);
    gpu_define(builder, gpu_name_for(side, "TILE").text, tile);
    if (magnitudes)
        emit_scales(builder, side, factor, magnitudes, tile);
}

static tn_status plan_packed(gpu_builder *builder, const plan *choice,
                             const tn_operand *const magnitudes[2])
{
    const gpu_product *product = choice->product;
    const tn_operand *left = plan_packing(builder, choice, true, magnitudes[0]);
    const tn_operand *right = plan_packing(builder, choice, false, magnitudes[1]);
    const tn_operand *partials = begin_product(builder, choice, true);
    gpu_define_size(builder, "PACKED_DEPTH", packed_depth(choice));
    emit_packed_side(builder, "left", &product->left, left, magnitudes[0], choice->tile.rows);
    emit_packed_side(builder, "right", &product->right, right, magnitudes[1], choice->tile.columns);
    gpu_include(builder, "fragment_sums.kernel");
    gpu_include(builder, "product_packed.kernel");
    return gpu_end_product(builder, choice->target, product, partials);
}

bool gpu_plan_cooperative(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product, tn_status *status)
{
    plan choice = {.target = target,
                   .product = product,
                   .split = is_split(product),
                   .packed = gpu_suits_packed(target, product)};
    if (!gpu_suits_cooperative(target, product) || !choose(&choice))
        return false;
    const tn_operand *magnitudes[2] = {NULL, NULL};
    if (choice.split) {
        magnitudes[0] = plan_magnitudes(builder, target, &product->left, false);
        magnitudes[1] = plan_magnitudes(builder, target, &product->right, true);
    }
    *status = (choice.packed ? plan_packed : plan_shared)(builder, &choice, magnitudes);
    return true;
}
