/* The sizes, thresholds and costs by which products and attention choose a kernel and its tiling.
 * tuning.c has a row of them for each kind of device.
 *
 * "Work" is a product's number of multiply-adds, and a "unit" is a multiprocessor. Costs are rough:
 * they only have to rank the candidates for one product. */
#pragma once

#include "choices.h"

#include <stdbool.h>
#include <stdint.h>

/* The kinds of device that have a row in the table. */
typedef enum gpu_family {
    GPU_FAMILY_NVIDIA,
    GPU_FAMILY_AMD,
    GPU_FAMILY_INTEL,
    GPU_FAMILY_MOBILE,
    GPU_FAMILY_SOFTWARE,
    GPU_FAMILY_COUNT,
} gpu_family;

/* For the choice among the kernels, and for the dispatches before and after them. */
typedef struct gpu_product_tuning {
    /* A sum of at most this many terms is too short to repay loading tiles, so it is direct. */
    int64_t direct_depth;
    /* So is a sum of up to `direct_narrow_depth` terms whose result has at most
     * `direct_narrow_columns` columns, as each loaded value is used only that often. */
    int64_t direct_narrow_depth, direct_narrow_columns;
    /* So is a product with fewer rows or columns than this whose batch is innermost in memory. */
    int64_t direct_batched_extent;

    /* A factor is packed only if it has this many rows, or the copy would be mostly padding. */
    int64_t pack_least_extent;
    /* The other factor must have this many, so that many tiles read each packed element. */
    int64_t pack_least_other_extent;
    /* The work for each unit must be at least this, to repay a further dispatch. */
    double pack_least_work;
    /* The packing dispatch has groups of this many threads. */
    int64_t pack_group_size;

    /* A strided transposed convolution is cut into at most `most_phases` if each then saves this
     * much work for each unit, in ordinary arithmetic and on cooperative matrices. */
    double phase_least_work, cooperative_phase_least_work;
    int64_t most_phases;

    /* The dispatch that adds up the splits has groups of at most this many threads. */
    int64_t sum_group_size;
    /* It shares each sum among more threads until there are this many for each unit. */
    int64_t sum_threads_per_unit;
} gpu_product_tuning;

/* For the thin kernel, whose terms product_thin.kernel explains. */
typedef struct gpu_thin_tuning {
    /* It takes products of up to this many rows, whose sums have at least this many terms. */
    int64_t most_rows, least_depth;
    /* It never shares a sum among groups, so a long one needs enough columns to fill the device. */
    int64_t most_depth_per_column;
    /* It aims at this many threads for each unit. */
    int64_t threads_per_unit;
    /* A thread takes at most this many columns, which share its loads of the rows. */
    int64_t most_held;
    /* A team has at least this many threads, so that its loads cover whole cache lines. */
    int64_t least_team;
    /* Teams are gathered into groups, which share the staging of the rows: up to `largest_group`
     * threads while every unit gets a group, and down to `group_size`. */
    int64_t group_size, largest_group;
    /* A group keeps at most this many of the rows' elements in shared memory. */
    int64_t most_staged;
    /* Where columns lie side by side, a group reads between so many 16-byte pieces of each k. */
    int64_t least_teams_across, most_teams_across;
} gpu_thin_tuning;

/* The rows and columns of the result that one thread accumulates; each is a multiple of 4. */
typedef struct gpu_thread_shape {
    int64_t rows, columns;
} gpu_thread_shape;

/* One choice for the tiled kernel: a group's tile, a thread's, and the teams that share its k. */
typedef struct gpu_tiling {
    int64_t rows, columns, depth;
    gpu_thread_shape thread;
    int64_t slices;
} gpu_tiling;

/* For the tiled kernel: which tilings are tried, and the model that ranks them. */
typedef struct gpu_tiled_tuning {
    /* These shapes are tried in order, and the first wins a tie. A shape of zeros ends the list. */
    const gpu_thread_shape *thread_shapes;
    /* Sizes that vary get one of these few, so that most find it compiled. Zeros end the list. */
    const gpu_tiling *usual;
    /* A tile has at most this many rows, and at most this many columns. */
    int64_t most_extent;
    /* Two groups of large tiles share a unit if they have this many threads. */
    int64_t paired_group_size;
    /* A tile's depth along k is a power of two from `least_depth` to `usual_most_depth`. */
    int64_t least_depth, usual_most_depth;
    /* A tile that slices share may be deeper: `depth_per_slice` for each, up to `most_depth`. */
    int64_t depth_per_slice, most_depth;
    /* Tiles are double-buffered only if this many groups then fit the limit of shared memory. */
    int64_t double_buffered_groups;
    /* The sum is split to give each unit one group, then two, and so on up to this many. */
    int64_t most_groups_per_unit;

    /* A unit has this many 32-bit registers for all its threads. */
    double unit_registers;
    /* A unit issues one instruction for this many threads in each cycle. */
    double unit_lanes;
    /* With fewer resident threads than this a unit stalls, and takes as long as with this many. */
    double least_busy_threads;
    /* The last-level cache holds this many bytes for each unit. */
    int64_t unit_cache_bytes;
    /* A step waits this many cycles for its loads, if the factors fit that cache or if not. */
    double cache_latency, memory_latency;
    /* A unit reads this many elements of the factors in a cycle. */
    double reads_per_cycle;
    /* A unit writes this many elements of the result in a cycle. */
    double writes_per_cycle;

    /* A thread's tile is large from `large_sums` accumulators, and small below `small_sums`. */
    double large_sums, small_sums;
    /* A group's tile is narrow if it has fewer rows or columns than this. */
    double narrow_extent;
    /* A multiply-add costs this many instructions in a thread's tile of each size, since smaller
     * ones wait more for shared memory. A narrow tile counts as small. */
    double large_slowdown, medium_slowdown, small_slowdown;
    /* The same for a double-buffered large tile that shares its unit with a second. */
    double paired_slowdown;
    /* A thread needs this many registers besides its accumulators and prefetched values. */
    double other_registers;
    /* With a large tile it needs `large_registers`, accumulators included, and
     * `large_registers_per_prefetch` for each prefetched value. */
    double large_registers, large_registers_per_prefetch;
    /* A large tile leaves few registers for prefetching. A thread may prefetch `large_prefetch`
     * values, and one more for every `threads_per_prefetch` threads of its group. */
    double large_prefetch, threads_per_prefetch;
    /* If it transposes a factor on the way, it may prefetch only one for every this many. */
    double threads_per_transposed_prefetch;

    /* Loading an element takes this many instructions: from a plain factor, from a convolution's
     * patches four channels at a time, and from patches one element at a time. */
    double load_instructions, patch_vector_instructions, patch_scalar_instructions;
    /* Storing it in shared memory takes this many, as it lies and transposed. */
    double store_instructions, transposed_store_instructions;
    /* Every step takes this many instructions besides loading and multiplying. */
    double step_instructions;
    /* A group takes this many cycles besides its steps and its writes. */
    double group_cycles;
    /* Adding up slices moves `slice_sums_per_cycle` accumulators through shared memory in a cycle,
     * and takes `slice_cycles` more for each slice. */
    double slice_sums_per_cycle, slice_cycles;
    /* Code comes from memory the first time that it runs, at this many cycles an instruction. */
    double code_fetch_cycles;
    /* The dispatch that adds up splits takes `split_cycles` to start, and a unit then adds
     * `partials_per_cycle` partial sums in a cycle. */
    double split_cycles, partials_per_cycle;
} gpu_tiled_tuning;

/* A tiling of the cooperative kernel. A fragment is the matrix that one instruction multiplies. */
typedef struct gpu_fragment_layout {
    /* A subgroup accumulates this many fragments of the result, down and across. */
    int64_t fragment_rows, fragment_columns;
    /* A group has this many subgroups, down and across. */
    int64_t subgroup_rows, subgroup_columns;
    /* A step covers this many fragments along k. */
    int64_t fragment_depth;
    /* A unit does about this many multiply-adds in a cycle with this layout. */
    double rate;
} gpu_fragment_layout;

/* What differs for the cooperative kernel between 16-bit factors and split precision. */
typedef struct gpu_precision_tuning {
    /* These layouts are tried for factors that go through shared memory, and for packed ones. The
     * first wins a tie, and a layout of zeros ends each list. */
    const gpu_fragment_layout *layouts, *packed_layouts;
    /* The rows, columns and depth must each span this many fragments, and the work for each unit be
     * at least `least_work`. Anything smaller finishes sooner on the tiled kernel. */
    int64_t least_fragments;
    double least_work;
} gpu_precision_tuning;

/* For the kernels that use cooperative matrices. */
typedef struct gpu_cooperative_tuning {
    gpu_precision_tuning plain, split;
    /* Packing both factors pays only if the work for each unit is at least this. */
    double packed_least_work;
    /* The sum is split to give each unit one group, then two, and so on up to this many. */
    int64_t most_groups_per_unit;

    /* A thread's sums and prefetched values may take this many registers. */
    int64_t most_held_registers;
    /* A unit takes this many cycles for each element of patches that it cannot read in vectors. */
    double patch_scalar_cycles;
    /* Starting and finishing a tile costs as much as this many more terms in its sums. */
    double overhead_depth;
    /* A unit with only one group has no other to run while it waits, and is this much slower. */
    double single_group_slowdown;
    /* These mean the same as in gpu_tiled_tuning. */
    double split_cycles, partials_per_cycle;

    /* Split precision first finds each row's largest magnitude, in groups of at most
     * `magnitude_group_size` threads that take `magnitude_rows` rows, or vectors of four rows. */
    int64_t magnitude_group_size, magnitude_rows;
    /* Rows are divided into parts until each unit has this many groups. */
    int64_t magnitude_groups_per_unit;
    /* The product reads every part's result, so a row has at most `magnitude_most_parts`, and only
     * one for every `magnitude_part_depth` elements. */
    int64_t magnitude_most_parts, magnitude_part_depth;
} gpu_cooperative_tuning;

/* Attention's passes, by the registers that they need. */
typedef enum gpu_attention_kind {
    GPU_ATTENTION_VALUES = 1 << 0, /* scores, and the sums for y or dv */
    GPU_ATTENTION_SLOPES = 1 << 1, /* scores and their gradients, and the sums for dq or dk */
    GPU_ATTENTION_BOTH = 1 << 2,   /* the same, with the sums for both dk and dv */
} gpu_attention_kind;

/* A tiling of attention in ordinary arithmetic. */
typedef struct gpu_attention_threads {
    uint32_t kinds;    /* of pass that it serves */
    int64_t most_size; /* of a head */
    /* A thread holds this many scores, down and across; the second is a multiple of 4. */
    int64_t held_rows, held_columns;
    int64_t across, group_size; /* threads that share a row, at least 4; and of a group */
    int64_t score_step;         /* quads along a head in one step of scoring */
    int64_t sum_step;           /* tokens in one step of summing; a multiple of 4 */
} gpu_attention_threads;

/* A tiling of attention on cooperative matrices. */
typedef struct gpu_attention_fragments {
    uint32_t kinds;
    int64_t most_size;                       /* of a head */
    int64_t fragment_rows, fragment_columns; /* of a subgroup's scores */
    int64_t subgroups;
    int64_t stages; /* copies of the walked tiles in shared memory, 1 or 2 */
} gpu_attention_fragments;

typedef struct gpu_attention_tuning {
    /* The first tiling that fits is taken. If it would be mostly empty or leave units idle, a later
     * one of fewer rows and at least `least_group_size` threads is. Zeros end each list. */
    const gpu_attention_threads *tiled;
    const gpu_attention_fragments *cooperative;
    int64_t least_group_size;
    /* Larger heads leave no registers for the sums of both dk and dv, so each takes a pass. */
    int64_t most_joint_size;
    /* With fewer groups than units, the keys are split until each unit has this many, or until a
     * group is left with `split_visits` tiles; for one query, with one. */
    int64_t split_groups_per_unit, split_visits;
    /* One query has groups of this many threads, which each load so many quads of keys at once. */
    int64_t thin_group_size, thin_quads;
} gpu_attention_tuning;

/* What a thread of the tiled kernel may keep in registers. */
typedef struct gpu_thread_limits {
    /* It holds at most this many sums, and prefetches at most this many values. That limits its
     * registers and, as the loads are unrolled, the time to compile. */
    double most_sums, most_prefetched;
    /* It prefetches at most this many if patches are read singly, as each then has an address. */
    double most_gathered;
    /* Its epilogue loads for one quad at a time, as an optimiser's for four would not fit. */
    bool finishes_singly;
} gpu_thread_limits;

/* One row of the table, with an owner's choices. */
typedef struct gpu_tuning {
    const gpu_product_tuning *product;
    const gpu_thin_tuning *thin;
    const gpu_tiled_tuning *tiled;
    const gpu_cooperative_tuning *cooperative;
    const gpu_attention_tuning *attention;
    const gpu_thread_limits *thread;
    /* The tiled kernel tries groups of this many threads, and of half as many. */
    int64_t tile_threads;
    /* A thread of the thin kernel has this many loads of the matrix in flight. */
    int64_t thin_loads;
    /* Work is divided as if the device had this many times its units. */
    double unit_factor;
    bool uses_winograd;
    /* A thread of softmax keeps at most this many vectors of four values in registers. */
    int64_t softmax_held_quads;
    /* Packing both factors of a cooperative product pays if each element that it copies then takes
     * part in this many multiply-adds. */
    double packed_least_uses;
    /* When an op of varying sizes has to be compiled, so are the kernels that it would get with
     * this many times its work, and as small a part. That makes the waits fewer and longer. */
    double foreseen_factor;
} gpu_tuning;

gpu_tuning gpu_tuning_for(gpu_family family, gpu_choices given);
