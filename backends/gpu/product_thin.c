/* Plans the product of a few rows and a matrix, which is bound by reading the matrix. */
#include "ops/quantized.h"
#include "product.h"

#include <inttypes.h>

/* product_thin.kernel explains the terms. */
typedef struct thin_plan {
    const gpu_factor *matrix;
    bool along_depth, has_octets;
    int64_t chunk, held, team, teams, ahead, shuffled, segment;
} thin_plan;

/* The values that one load of the matrix brings, or 0 if its layout allows no wide load. */
static int64_t piece_size(thin_plan *plan)
{
    const gpu_factor *matrix = plan->matrix;
    if (matrix->quantized) {
        int64_t in_word = 32 / quantized_bits(matrix->quantized);
        if (in_word <= 8 && gpu_has_quantized_words(matrix, 4))
            return 4 * in_word;
        return gpu_has_quantized_words(matrix, 1) ? in_word : 0;
    }
    gpu_view view = gpu_factor_view(matrix, plan->along_depth);
    plan->has_octets = gpu_factor_has_octets(matrix);
    bool has_quads =
        (plan->along_depth || matrix->extent % 4 == 0) && gpu_has_vectors(matrix->operand, &view);
    return plan->has_octets ? 8 : has_quads ? 4 : 0;
}

/* The elements of one row that shared memory may hold, as a power of two. */
static int64_t longest_segment(const gpu_target *target, const gpu_product *product)
{
    int64_t floats =
        gpu_min(target->tuning.thin->most_staged, gpu_power_of_two(target->shared_bytes / 4) / 2);
    return floats / gpu_power_of_two(product->left.extent);
}

static bool fills_device(const gpu_target *target, int64_t groups)
{
    return groups >= target->compute_units * 3 / 4;
}

/* Threads take as many columns as leaves enough of them, and then as much of k. */
static void divide_along_depth(thin_plan *plan, const gpu_target *target,
                               const gpu_product *product, int64_t group_size)
{
    const gpu_thin_tuning *tuning = target->tuning.thin;
    int64_t columns = product->batch_size * plan->matrix->extent,
            chunks = product->depth / plan->chunk;
    int64_t wanted = tuning->threads_per_unit * target->compute_units;
    int64_t most_chunks = longest_segment(target, product) / plan->chunk;
    int64_t widest =
        gpu_max(gpu_min(gpu_min(gpu_power_of_two(chunks), most_chunks), group_size), 1);
    plan->held = tuning->most_held;
    while (plan->held > 1 && columns / plan->held * widest < wanted)
        plan->held /= 2;
    plan->team = widest;
    while (plan->team > gpu_max(tuning->least_team, 1) &&
           columns / plan->held * plan->team >= 2 * wanted)
        plan->team /= 2;
    plan->teams = group_size / plan->team;
    while (plan->teams > 1 && plan->teams * plan->team > tuning->group_size &&
           !fills_device(target, columns / plan->held / plan->teams))
        plan->teams /= 2;
    plan->ahead =
        gpu_max(gpu_min(target->tuning.thin_loads / plan->held, most_chunks / plan->team), 1);
}

/* A group takes as long a run of each line as leaves a group for every unit. */
static void divide_across(thin_plan *plan, const gpu_target *target, const gpu_product *product,
                          int64_t group_size)
{
    const gpu_thin_tuning *tuning = target->tuning.thin;
    int64_t pieces = product->batch_size * plan->matrix->extent / plan->held;
    plan->teams = tuning->most_teams_across;
    while (plan->teams > tuning->least_teams_across && !fills_device(target, pieces / plan->teams))
        plan->teams /= 2;
    plan->team =
        gpu_max(gpu_min(group_size / plan->teams, gpu_power_of_two(product->depth / 4)), 1);
    plan->ahead = gpu_max(
        gpu_min(target->tuning.thin_loads, longest_segment(target, product) / plan->team), 1);
}

static int64_t shuffled_lanes(const thin_plan *plan, const gpu_target *target)
{
    int64_t lanes = target->subgroup_size;
    return lanes && plan->team * plan->teams % lanes == 0 ? lanes : 1;
}

/* The sizes of the kernel's two shared arrays. */
static int64_t staged_quads(const thin_plan *plan, int64_t rows)
{
    return rows * (plan->segment / 4 + 16);
}

static int64_t part_count(const thin_plan *plan, const gpu_target *target, int64_t rows)
{
    int64_t threads = plan->team * plan->teams;
    return rows *
           gpu_max(threads / plan->shuffled * plan->held, threads / shuffled_lanes(plan, target));
}

static bool choose(thin_plan *plan, const gpu_target *target, const gpu_product *product)
{
    const gpu_thin_tuning *tuning = target->tuning.thin;
    int64_t rows = product->left.extent, piece = piece_size(plan);
    if (!piece || piece > longest_segment(target, product))
        return false;
    int64_t group_size = gpu_group_size(target, tuning->largest_group);
    plan->chunk = plan->along_depth ? piece : 1;
    plan->held = piece;
    (plan->along_depth ? divide_along_depth : divide_across)(plan, target, product, group_size);
    int64_t steps = gpu_divide_up(product->depth, plan->team * plan->chunk),
            threads = plan->team * plan->teams;
    plan->ahead = gpu_divide_up(steps, gpu_divide_up(steps, plan->ahead));
    int64_t step = plan->ahead * plan->team * plan->chunk,
            all = gpu_divide_up(product->depth, step);
    plan->segment = step * gpu_min(gpu_sizes_vary(product->op) ? gpu_power_of_two(all) : all,
                                   longest_segment(target, product) / step);
    int64_t lanes = shuffled_lanes(plan, target);
    plan->shuffled = gpu_min(plan->team, gpu_max(lanes / (plan->along_depth ? 1 : plan->teams), 1));
    return threads <= group_size && rows * plan->held <= plan->team && plan->segment % 4 == 0 &&
           plan->segment > 0 &&
           16 * staged_quads(plan, rows) + 4 * part_count(plan, target, rows) <=
               target->shared_bytes &&
           gpu_least_splits(target, product, plan->team) == 1 &&
           product->depth <=
               tuning->most_depth_per_column * product->batch_size * plan->matrix->extent;
}

static bool is_constant(const gpu_factor *matrix)
{
    bool all = matrix->operand->flags & TN_OPERAND_CONSTANT;
    for (int i = QUANTIZED_SCALE; matrix->quantized && i <= QUANTIZED_ZERO; i++)
        all &= !matrix->quantized->inputs[i] ||
               matrix->quantized->inputs[i]->flags & TN_OPERAND_CONSTANT;
    return all;
}

static void emit_matrix(gpu_builder *builder, const thin_plan *plan)
{
    const gpu_factor *matrix = plan->matrix;
    gpu_view view = gpu_factor_view(matrix, plan->along_depth);
    gpu_define(builder, "AWAITS_INPUTS", is_constant(matrix));
    gpu_define(builder, "IS_QUANTIZED", matrix->quantized != NULL);
    gpu_define(builder, "HAS_OCTETS", plan->has_octets);
    if (matrix->quantized) {
        gpu_emit_quantized(builder, "matrix", matrix);
    } else if (plan->has_octets) {
        gpu_emit(builder, "#define DECODE decode_%s\n",
                 matrix->operand->type == TN_BF16 ? "bf16" : "f16");
        gpu_octet_reader(builder, "matrix", matrix->operand, &view);
    } else {
        gpu_reader(builder, "matrix", matrix->operand, &view);
    }
}

static tn_status emit(gpu_builder *builder, const gpu_target *target, const gpu_product *product,
                      const thin_plan *plan)
{
    int64_t rows = product->left.extent, columns = plan->matrix->extent,
            threads = plan->team * plan->teams;
    gpu_begin(builder, "product_thin", (uint32_t)threads,
              product->batch_size * gpu_divide_up(columns, plan->teams * plan->held));
    gpu_name(builder,
             "thin, %" PRId64 " teams of %" PRId64 ", %" PRId64 " columns each, %" PRId64 " ahead",
             plan->teams, plan->team, plan->held, plan->ahead);
    gpu_work(builder, (double)tn_operand_elements(product->result) * (double)product->depth);
    gpu_define(builder, "HAS_BATCH", product->batch_size > 1);
    gpu_define(builder, "ROWS", rows);
    gpu_define_size(builder, "COLUMNS", columns);
    gpu_define_size(builder, "DEPTH", product->depth);
    gpu_define(builder, "ALONG_DEPTH", plan->along_depth);
    gpu_define(builder, "CHUNK", plan->chunk);
    gpu_define(builder, "HELD", plan->held);
    gpu_define(builder, "TEAM", plan->team);
    gpu_define(builder, "AHEAD", plan->ahead);
    gpu_define(builder, "SHUFFLED", plan->shuffled);
    gpu_define(builder, "SHUFFLED_LANES", shuffled_lanes(plan, target));
    gpu_define(builder, "SEGMENT", plan->segment);
    gpu_shared(builder, "float4", 16, "staged", staged_quads(plan, rows));
    gpu_shared(builder, "float", 4, "parts", part_count(plan, target, rows));
    gpu_view vectors = gpu_factor_view(&product->left, true);
    gpu_view result = {.count = 3,
                       .coordinates = {product->batch, product->rows, product->columns},
                       .is_scalar = true};
    uint32_t means = gpu_row_reader(builder, "vectors", product->left.operand, &vectors);
    if (means > 0 && plan->segment < product->depth)
        return gpu_host->fail(TN_UNSUPPORTED, "a normalised row must fit in shared memory");
    gpu_define(builder, "MEANS", means);
    emit_matrix(builder, plan);
    gpu_writer(builder, "result", product->result, &result);
    gpu_include(builder, "product_thin.kernel");
    return gpu_end(builder);
}

bool gpu_plan_thin(gpu_builder *builder, const gpu_target *target, const gpu_product *given,
                   tn_status *status)
{
    const gpu_thin_tuning *tuning = target->tuning.thin;
    bool may_swap = !given->right.quantized && !given->left.operand->expr;
    gpu_product product =
        may_swap && given->right.extent < given->left.extent ? gpu_transposed(given) : *given;
    /* The rows are a constant of the kernel, so those that vary get only the most common count. */
    int64_t most_rows = gpu_sizes_vary(product.op) ? 1 : tuning->most_rows;
    if (product.left.extent > most_rows || product.depth < tuning->least_depth ||
        product.depth % 4 != 0 || tn_type_widen(product.result->type) != TN_F32 ||
        product.left.patches.window || product.right.patches.window)
        return false;
    thin_plan plan = {.matrix = &product.right,
                      .along_depth = gpu_runs_along_depth(&product.right)};
    if (!choose(&plan, target, &product))
        return false;
    *status = emit(builder, target, &product, &plan);
    return true;
}
