/* The table of tuning values, with a row for each kind of device. tuning.h explains each field. */
#include "tuning.h"

#include <math.h>

static const gpu_product_tuning product = {
    .direct_depth = 4,
    .direct_narrow_depth = 32,
    .direct_narrow_columns = 8,
    .direct_batched_extent = 4,
    .pack_least_extent = 32,
    .pack_least_other_extent = 512,
    .pack_least_work = 0x1p22,
    .pack_group_size = 128,
    .phase_least_work = 0x1p20,
    .cooperative_phase_least_work = 0x1p25,
    .most_phases = 16,

    .sum_group_size = 256,
    .sum_threads_per_unit = 1024,
};

static const gpu_thin_tuning thin = {
    .most_rows = 4,
    .least_depth = 64,
    .most_depth_per_column = 64,
    .threads_per_unit = 384,
    .most_held = 4,
    .least_team = 32,
    .group_size = 128,
    .largest_group = 512,
    .most_staged = 8192,
    .least_teams_across = 2,
    .most_teams_across = 8,
};

static const gpu_thread_shape thread_shapes[] = {{4, 4}, {8, 4}, {8, 8}, {0}};

static const gpu_tiling usual_tilings[] = {
    {8, 16, 128, {4, 4}, 32},  {16, 16, 128, {4, 4}, 16},
    {16, 32, 64, {8, 4}, 8},   {32, 32, 64, {8, 4}, 8},
    {32, 64, 32, {8, 4}, 4},   {128, 64, 8, {8, 8}, 1},
    {128, 128, 16, {8, 8}, 1}, {0},
};

static const gpu_tiled_tuning tiled = {
    .usual = usual_tilings,
    .thread_shapes = thread_shapes,
    .most_extent = 256,
    .paired_group_size = 256,
    .least_depth = 8,
    .usual_most_depth = 32,
    .depth_per_slice = 16,
    .most_depth = 256,
    .double_buffered_groups = 3,
    .most_groups_per_unit = 12,

    .unit_registers = 65536,
    .unit_lanes = 128,
    .least_busy_threads = 192,
    .unit_cache_bytes = 256 << 10,
    .cache_latency = 600,
    .memory_latency = 1400,
    .reads_per_cycle = 4,
    .writes_per_cycle = 16,

    .large_sums = 64,
    .small_sums = 32,
    .narrow_extent = 16,
    .large_slowdown = 1.3,
    .medium_slowdown = 1.65,
    .small_slowdown = 2,
    .paired_slowdown = 1.15,
    .other_registers = 40,
    .large_registers = 100,
    .large_registers_per_prefetch = 3,
    .large_prefetch = 16,
    .threads_per_prefetch = 16,
    .threads_per_transposed_prefetch = 8,

    .load_instructions = 2,
    .patch_vector_instructions = 5,
    .patch_scalar_instructions = 20,
    .store_instructions = 1,
    .transposed_store_instructions = 2,
    .step_instructions = 60,
    .group_cycles = 1000,
    .slice_sums_per_cycle = 8,
    .slice_cycles = 8,
    .code_fetch_cycles = 4,
    .split_cycles = 6000,
    .partials_per_cycle = 2,
};

/* Each layout lists fragments down and across, subgroups down and across, depth and rate. */
static const gpu_fragment_layout plain_layouts[] = {
    {4, 4, 2, 2, 4, 680}, {4, 2, 2, 4, 4, 520}, {2, 2, 4, 2, 4, 440}, {2, 2, 2, 4, 4, 440},
    {2, 2, 4, 2, 2, 360}, {2, 2, 2, 2, 4, 300}, {2, 2, 2, 2, 2, 200}, {0},
};
static const gpu_fragment_layout packed_layouts[] = {{4, 4, 2, 2, 2, 800}, {0}};

/* Split precision keeps two sums for each element, so a subgroup has registers for half as many. */
static const gpu_fragment_layout split_layouts[] = {
    {2, 4, 2, 2, 2, 230},
    {4, 2, 2, 4, 2, 200},
    {2, 2, 4, 2, 2, 150},
    {2, 2, 2, 4, 2, 150},
    {2, 2, 2, 2, 2, 120},
    {2, 2, 2, 2, 1, 100},
    {0},
};
static const gpu_fragment_layout packed_split_layouts[] = {{4, 2, 2, 2, 2, 300}, {0}};

static const gpu_cooperative_tuning cooperative = {
    .plain = {.layouts = plain_layouts,
              .packed_layouts = packed_layouts,
              .least_fragments = 2,
              .least_work = 0x1p18},
    .split = {.layouts = split_layouts,
              .packed_layouts = packed_split_layouts,
              .least_fragments = 4,
              .least_work = 0x1p22},
    .packed_least_work = 0x1p24,
    .most_groups_per_unit = 8,

    .most_held_registers = 192,
    .patch_scalar_cycles = 0.5,
    .overhead_depth = 128,
    .single_group_slowdown = 1.4,
    .split_cycles = 5000,
    .partials_per_cycle = 2,

    .magnitude_group_size = 256,
    .magnitude_rows = 8,
    .magnitude_groups_per_unit = 4,
    .magnitude_most_parts = 64,
    .magnitude_part_depth = 512,
};

enum {
    VALUES = GPU_ATTENTION_VALUES,
    SLOPES = GPU_ATTENTION_SLOPES,
    BOTH = GPU_ATTENTION_BOTH,
    ANY = VALUES | SLOPES | BOTH,
};

/* Each lists its passes, the largest head, held rows and columns, threads across and in all, and
 * the two steps. Small tiles wait mostly for their loads, so they take long steps. */
static const gpu_attention_threads attention_threads[] = {
    {ANY, 32, 4, 8, 8, 128, 8, 64},    {VALUES | SLOPES, 64, 4, 8, 8, 128, 16, 64},
    {BOTH, 64, 4, 8, 8, 128, 8, 64},   {VALUES, 96, 4, 8, 4, 128, 4, 16},
    {SLOPES, 96, 4, 8, 8, 128, 4, 16}, {BOTH, 96, 4, 4, 8, 128, 4, 16},
    {ANY, 128, 8, 4, 16, 128, 8, 32},  {ANY, 128, 4, 4, 16, 128, 8, 32},
    {ANY, 256, 4, 4, 16, 128, 4, 8},   {ANY, 64, 1, 4, 16, 128, 16, 64},
    {ANY, 256, 1, 4, 16, 128, 16, 16}, {ANY, 256, 2, 4, 16, 64, 4, 8},
    {ANY, 256, 1, 4, 4, 16, 4, 4},     {0},
};

/* Each lists its passes, the largest head, fragments down and across, subgroups and stages. */
static const gpu_attention_fragments attention_fragments[] = {
    {VALUES, 96, 2, 2, 4, 2}, {SLOPES, 64, 2, 2, 4, 2}, {ANY, 64, 1, 4, 4, 2},
    {ANY, 128, 1, 4, 8, 1},   {ANY, 128, 1, 2, 4, 2},   {ANY, 256, 1, 1, 4, 2},
    {ANY, 256, 1, 2, 2, 1},   {ANY, 256, 1, 1, 1, 1},   {0},
};

static const gpu_attention_tuning attention = {
    .tiled = attention_threads,
    .cooperative = attention_fragments,
    .least_group_size = 128,
    .most_joint_size = 96,
    .split_groups_per_unit = 2,
    .split_visits = 2,
    .thin_group_size = 256,
    .thin_quads = 8,
};

static const gpu_attention_tuning short_attention = {
    .tiled = (const gpu_attention_threads[]){{ANY, 32, 2, 8, 4, 32, 4, 8},
                                             {ANY, 256, 2, 4, 16, 64, 4, 8},
                                             {ANY, 256, 1, 4, 4, 16, 4, 4},
                                             {0}},
    .cooperative =
        (const gpu_attention_fragments[]){{ANY, 32, 2, 2, 2, 2}, {ANY, 256, 1, 1, 2, 1}, {0}},
    .least_group_size = 128,
    .most_joint_size = 96,
    .split_groups_per_unit = 2,
    .split_visits = 2,
    .thin_group_size = 64,
    .thin_quads = 2,
};

/* For threads with 128 registers or fewer. */
static const gpu_attention_tuning lean_attention = {
    .tiled = (const gpu_attention_threads[]){{VALUES, 64, 4, 4, 16, 256, 4, 16},
                                             {ANY, 128, 2, 4, 16, 256, 4, 16},
                                             {ANY, 64, 2, 4, 16, 128, 4, 16},
                                             {ANY, 256, 1, 4, 16, 128, 4, 8},
                                             {ANY, 256, 1, 4, 4, 16, 4, 4},
                                             {0}},
    .cooperative =
        (const gpu_attention_fragments[]){{ANY, 256, 1, 2, 8, 1}, {ANY, 256, 1, 1, 2, 1}, {0}},
    .least_group_size = 128,
    .most_joint_size = 32,
    .split_groups_per_unit = 2,
    .split_visits = 2,
    .thin_group_size = 256,
    .thin_quads = 4,
};

/* What the values of the choices mean, in the order of choices.h. */
static const gpu_thread_limits product_tiles[] = {
    {16, 8, 8, true}, {32, 12, 8, true}, {64, 16, 16, false}, {64, INFINITY, INFINITY, false}};
static const gpu_attention_tuning *const attention_tiles[] = {&short_attention, &lean_attention,
                                                              &attention};
static const int64_t softmax_tiles[] = {5, 8, 20};
static const int64_t product_threads[] = {64, 128, 256};
static const int64_t thin_loads[] = {4, 8, 16};
static const double splitting[] = {0.5, 1, 2, 4};

enum { SMALL = 1, MEDIUM, LARGE, SHORT_PRODUCT = LARGE, LARGE_PRODUCT };
/* 256 threads, 8 loads, the usual splitting, and Winograd. */
#define EVERY_FAMILY 3, 2, 2, 2

/* Only NVIDIA's row was timed. The others keep its costs, and take tiles that compile without
 * spilling registers, as tools/test-drivers reports. */
static const struct family_row {
    gpu_choices choices;
    double packed_least_uses, foreseen_factor;
} table[GPU_FAMILY_COUNT] = {
    [GPU_FAMILY_NVIDIA] = {{{LARGE_PRODUCT, LARGE, LARGE, EVERY_FAMILY}}, 1024, 4},
    /* GCN leaves 64 registers to each thread of softmax's largest groups. */
    [GPU_FAMILY_AMD] = {{{LARGE_PRODUCT, LARGE, SMALL, EVERY_FAMILY}}, 1024, 4},
    /* A thread has 128 registers in the narrowest subgroups. */
    [GPU_FAMILY_INTEL] = {{{MEDIUM, MEDIUM, MEDIUM, EVERY_FAMILY}}, 1024, 4},
    /* Mali's threads have 64 registers. No compiler for such GPUs has been tried. */
    [GPU_FAMILY_MOBILE] = {{{SMALL, MEDIUM, SMALL, EVERY_FAMILY}}, 1024, 1},
    /* A software driver spends longer compiling than running, so its kernels are short. It follows
     * the GPUs at smaller sizes, so that tests on it reach the kernels they use. */
    [GPU_FAMILY_SOFTWARE] = {{{SHORT_PRODUCT, SMALL, LARGE, EVERY_FAMILY}}, 256, 1},
};

gpu_tuning gpu_tuning_for(gpu_family family, gpu_choices given)
{
    const struct family_row *row = &table[family];
    int chosen[GPU_CHOICE_COUNT];
    for (int i = 0; i < GPU_CHOICE_COUNT; i++)
        chosen[i] = (given.of[i] ? given.of[i] : row->choices.of[i]) - 1;
    return (gpu_tuning){
        .product = &product,
        .thin = &thin,
        .tiled = &tiled,
        .cooperative = &cooperative,
        .attention = attention_tiles[chosen[GPU_CHOICE_ATTENTION_TILES]],
        .thread = &product_tiles[chosen[GPU_CHOICE_PRODUCT_TILES]],
        .tile_threads = product_threads[chosen[GPU_CHOICE_PRODUCT_THREADS]],
        .thin_loads = thin_loads[chosen[GPU_CHOICE_THIN_LOADS]],
        .unit_factor = splitting[chosen[GPU_CHOICE_SPLITTING]],
        .uses_winograd = chosen[GPU_CHOICE_WINOGRAD],
        .softmax_held_quads = softmax_tiles[chosen[GPU_CHOICE_SOFTMAX_TILES]],
        .packed_least_uses = row->packed_least_uses,
        .foreseen_factor = row->foreseen_factor,
    };
}
