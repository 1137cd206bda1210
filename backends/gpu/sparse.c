/* Plans the ops over lists of indices: sparse_to_dense, sparse_affine and its gradient. */
#include "lanes.h"
#include "planners.h"
#include "sweep.h"

enum {
    /* This many threads, with four values each, read a cache line or all banks of shared memory. */
    LINE_THREADS = 8,
    LARGEST_GROUP = 1024,
    /* One group sorts at most this many keys. */
    MOST_KEYS = 8192,
    /* A chunk has at most this many samples, so that a byte can number them. */
    LARGEST_CHUNK = 256,
    /* A thread of the largest group has the registers to accumulate this many rows. */
    MOST_OWNED_ROWS = 6,
    /* A group's outer loop runs at most this often. */
    MOST_TURNS = 64,
    /* A thread of sparse_to_dense marks its columns in one word of this many bits. */
    MASK_BITS = 32,
};

static size_t vector_bytes(tn_type type)
{
    return 4 * tn_type_size(tn_type_widen(type));
}

static void include_lists(gpu_builder *builder, const tn_operand *index, int64_t rows)
{
    gpu_view view = gpu_view_of_axes(2, 1);
    gpu_define_size(builder, "ITEMS", index->shape[0]);
    gpu_define_size(builder, "SLOTS", index->shape[1]);
    gpu_define_size(builder, "ROWS", rows);
    gpu_define_type(builder, "INDEX", index->type);
    gpu_checks_indices(builder);
    gpu_reader(builder, "index", index, &view);
    gpu_include(builder, "sparse_list.kernel");
}

tn_status gpu_plan_sparse_to_dense(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *index = op->inputs[0], *y = op->outputs[0];
    gpu_view view = gpu_view_of_axes(2, 1);
    int64_t lanes = gpu_lanes_for(y->shape[1]);
    int64_t team = gpu_power_of_two(gpu_divide_up(y->shape[1], MASK_BITS));
    gpu_begin_lanes(builder, target, "sparse_to_dense", y->type, y->shape[0] * team * lanes, lanes);
    gpu_define_size(builder, "TEAM", team);
    gpu_loops(builder, index->shape[1] + MASK_BITS);
    gpu_work(builder, (double)(y->shape[0] * team) * (double)(index->shape[1] + MASK_BITS));
    include_lists(builder, index, y->shape[1]);
    gpu_writer(builder, "y", y, &view);
    gpu_include(builder, "sparse_to_dense.kernel");
    return gpu_end(builder);
}

/* How the columns are cut into slices, each as wide as one team of threads. */
typedef struct slicing {
    int64_t columns, lanes, width, count;
    int64_t teams; /* in a group */
} slicing;

/* `useful` is the most teams that a group has work for. */
static slicing slice_columns(const gpu_target *target, int64_t columns, int64_t width,
                             int64_t useful)
{
    slicing slices = {.columns = columns, .lanes = gpu_lanes_for(columns)};
    int64_t vectors = columns / slices.lanes, group_size = gpu_group_size(target, LARGEST_GROUP);
    slices.width = gpu_min(gpu_min(gpu_power_of_two(vectors), width), group_size);
    slices.count = gpu_divide_up(vectors, slices.width);
    slices.teams = gpu_min(group_size / slices.width, gpu_power_of_two(useful));
    return slices;
}

static void begin_slices(gpu_builder *builder, const tn_op *op, const char *name,
                         const slicing *slices, int64_t groups_per_slice, int64_t turns)
{
    gpu_begin(builder, name, (uint32_t)(slices->teams * slices->width),
              slices->count * groups_per_slice);
    gpu_work(builder, (double)tn_operand_elements(op->inputs[1]) * (double)slices->columns);
    gpu_include_lanes(builder, op->inputs[0]->type, slices->lanes);
    gpu_define_size(builder, "COLUMNS", slices->columns);
    gpu_define(builder, "SLICE", slices->width);
    gpu_define_size(builder, "SLICES", slices->count);
    gpu_define_size(builder, "TURNS", turns);
    gpu_define(builder, "HAS_VALUES", op->inputs[2] != NULL);
}

/* How many of a loop's `rounds` one group runs, so that every multiprocessor gets about one group.
 */
static int64_t rounds_per_group(const gpu_target *target, int64_t rounds, int64_t groups_per_round)
{
    int64_t parts = gpu_max(target->compute_units / groups_per_round, 1);
    return gpu_max(gpu_min(gpu_divide_up(rounds, parts), MOST_TURNS), 1);
}

tn_status gpu_plan_sparse_affine(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *w = op->inputs[0], *index = op->inputs[1];
    int64_t rows = w->shape[0], items = index->shape[0], slots = index->shape[1];
    slicing slices = slice_columns(target, w->shape[1], LINE_THREADS,
                                   gpu_sizes_vary(op) ? LARGEST_GROUP : items);
    int64_t rounds = gpu_divide_up(items, slices.teams);
    int64_t turns = rounds_per_group(target, rounds, slices.count);
    int64_t slice = (gpu_sizes_vary(op) ? gpu_power_of_two(rows) : rows) * slices.width;
    bool staged = slice * (int64_t)vector_bytes(w->type) <= target->shared_bytes &&
                  turns * slices.teams * slots >= 4 * rows;

    gpu_view view = gpu_view_of_axes(2, 1);
    begin_slices(builder, op, staged ? "sparse_affine_staged" : "sparse_affine", &slices,
                 gpu_divide_up(rounds, turns), turns);
    gpu_loops(builder, turns * (slots + 4) + (staged ? rows / slices.teams + 1 : 0));
    gpu_define(builder, "STAGED", staged);
    if (staged)
        gpu_shared(builder, "VALUE4", vector_bytes(w->type), "slice", slice);
    include_lists(builder, index, rows);
    gpu_reader(builder, "w", w, &view);
    if (op->inputs[2])
        gpu_reader(builder, "value", op->inputs[2], &view);
    gpu_writer(builder, "y", op->outputs[0], &view);
    gpu_include(builder, "sparse_affine.kernel");
    return gpu_end(builder);
}

/* For each chunk of samples and each row, the samples that list the row. sparse_transpose.kernel
 * describes the format. */
typedef struct transposed {
    int64_t chunk, chunks, capacity;
    const tn_operand *owners, *weights, *ranges;
} transposed;

typedef void binder(gpu_builder *, const char *, const tn_operand *, const gpu_view *);

static void bind_chunks(gpu_builder *builder, const transposed *lists, binder *bind)
{
    gpu_view view = gpu_view_of_axes(2, 1);
    gpu_define(builder, "CHUNK", lists->chunk);
    gpu_define_size(builder, "CHUNKS", lists->chunks);
    gpu_define(builder, "CAPACITY", lists->capacity);
    bind(builder, "owners", lists->owners, &view);
    bind(builder, "ranges", lists->ranges, &view);
    if (lists->weights)
        bind(builder, "weights", lists->weights, &view);
}

/* Room in a chunk for one sample's entries. */
static int64_t padded_slots(const tn_op *op)
{
    return gpu_power_of_two(gpu_max(op->inputs[1]->shape[1], 4));
}

static tn_status make_chunks(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                             int64_t largest_chunk, transposed *lists)
{
    int64_t items = op->inputs[1]->shape[0], rows = op->outputs[0]->shape[0];
    int64_t most_keys = gpu_min(gpu_min(MOST_KEYS, target->shared_bytes / sizeof(uint32_t)),
                                UINT32_MAX / (rows + 1));
    largest_chunk = gpu_min(largest_chunk, most_keys / padded_slots(op));
    if (largest_chunk == 0)
        return gpu_host->fail(TN_UNSUPPORTED, "too many indices for each sample");
    lists->chunk = gpu_power_of_two(largest_chunk / 2 + 1);
    if (!gpu_sizes_vary(op))
        lists->chunk = gpu_min(lists->chunk, gpu_power_of_two(items));
    int64_t chunks = lists->chunks = gpu_divide_up(items, lists->chunk);
    int64_t capacity = lists->capacity = lists->chunk * padded_slots(op);
    lists->owners = gpu_scratch(builder, TN_I32, 2, (int64_t[]){chunks, capacity / 4});
    lists->ranges = gpu_scratch(builder, TN_I32, 2, (int64_t[]){chunks, rows});
    if (op->inputs[2])
        lists->weights = gpu_scratch(builder, tn_type_widen(op->inputs[2]->type), 2,
                                     (int64_t[]){chunks, capacity});
    return TN_OK;
}

static tn_status transpose_lists(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                                 const transposed *lists)
{
    enum { SORT_PASSES = 64, SEARCH_STEPS = 32 };
    int64_t rows = op->outputs[0]->shape[0];
    uint32_t group_size = gpu_group_size(target, gpu_min(lists->capacity / 4, LARGEST_GROUP));
    gpu_begin(builder, "sparse_transpose", group_size, lists->chunks);
    gpu_loops(builder, padded_slots(op) * gpu_divide_up(lists->chunk, group_size) +
                           SORT_PASSES * (lists->capacity / 4 / group_size + 2) +
                           SEARCH_STEPS * (rows / group_size + 1));
    gpu_shared(builder, "uint", sizeof(uint32_t), "keys", lists->capacity);
    bind_chunks(builder, lists, gpu_writer);
    include_lists(builder, op->inputs[1], rows);
    gpu_view view = gpu_view_of_axes(2, 1);
    gpu_define(builder, "HAS_VALUES", op->inputs[2] != NULL);
    if (op->inputs[2])
        gpu_reader(builder, "value", op->inputs[2], &view);
    gpu_include(builder, "sparse_transpose.kernel");
    return gpu_end(builder);
}

/* How dw is divided among groups: see sparse_affine_backprop.kernel. */
typedef struct gathering {
    slicing slices;
    int64_t owned, blocks;
    bool staged;
} gathering;

static int64_t largest_staged_chunk(const gpu_target *target, const tn_op *op,
                                    const slicing *slices)
{
    enum { SPARE_BYTES = 32 };
    int64_t sample_bytes =
        slices->width * (int64_t)vector_bytes(op->inputs[0]->type) + padded_slots(op);
    return gpu_max((int64_t)target->shared_bytes - SPARE_BYTES, 0) / sample_bytes;
}

static tn_status gather_rows(gpu_builder *builder, const gpu_target *target, const tn_op *op,
                             const gathering *plan, const transposed *lists)
{
    enum { OTHER_LOOPS = 64 };
    const tn_operand *dy = op->inputs[0], *dw = op->outputs[0], *sums = dw;
    /* At worst, one thread adds every entry of its chunks. */
    int64_t chunk_loops = lists->capacity / 2 + lists->chunk + OTHER_LOOPS;
    int64_t turns = rounds_per_group(target, lists->chunks, plan->slices.count * plan->blocks);
    if (target->max_loop_iterations)
        turns = gpu_max(gpu_min(turns, target->max_loop_iterations / chunk_loops - 1), 1);
    int64_t parts = gpu_divide_up(lists->chunks, turns);

    begin_slices(builder, op, "sparse_affine_backprop", &plan->slices, plan->blocks * parts, turns);
    gpu_name(builder, "sparse_affine_backprop%s", plan->staged ? "_staged" : "");
    gpu_loops(builder, turns * chunk_loops);
    gpu_define_size(builder, "ITEMS", dy->shape[0]);
    gpu_define_size(builder, "ROWS", dw->shape[0]);
    gpu_define(builder, "OWNED", plan->owned);
    gpu_define_size(builder, "PARTS", parts);
    gpu_define(builder, "STAGED", plan->staged);
    if (plan->staged) {
        gpu_shared(builder, "VALUE4", vector_bytes(dy->type), "tile",
                   lists->chunk * plan->slices.width);
        /* A row's loop reads up to two words ahead. */
        gpu_shared(builder, "uint", sizeof(uint32_t), "staged_owners", lists->capacity / 4 + 2);
    }
    bind_chunks(builder, lists, gpu_reader);
    gpu_view view = gpu_view_of_axes(2, 1);
    gpu_reader(builder, "dy", dy, &view);
    view = (gpu_view){.count = 3,
                      .vector = 2,
                      .coordinates = {gpu_axes(0), gpu_axes(1u << 0), gpu_axes(1u << 1)}};
    if (parts > 1) {
        sums = gpu_scratch(builder, tn_type_widen(dw->type), 3,
                           (int64_t[]){parts, dw->shape[0], dw->shape[1]});
        view = gpu_view_of_axes(3, 2);
    }
    gpu_writer(builder, "y", sums, &view);
    gpu_include(builder, "sparse_affine_backprop.kernel");
    GPU_TRY(gpu_end(builder));
    if (parts == 1)
        return TN_OK;

    gpu_sweep merging = gpu_sweep_over(op, sums, 1u << 0, false);
    merging.kept_view.coordinates[0] = gpu_axes(1u << 0 | 1u << 1);
    return gpu_reduce_sweep(builder, target, op, merging, TN_METHOD_SUM, sums, dw);
}

tn_status gpu_plan_sparse_affine_backprop(gpu_builder *builder, const gpu_target *target,
                                          const tn_op *op)
{
    int64_t rows = op->outputs[0]->shape[0], slots = op->inputs[1]->shape[1];
    gathering plan = {.slices =
                          slice_columns(target, op->outputs[0]->shape[1], LINE_THREADS, rows)};
    plan.owned = gpu_min(gpu_divide_up(rows, plan.slices.teams), MOST_OWNED_ROWS);
    plan.blocks = gpu_divide_up(rows, plan.owned * plan.slices.teams);
    /* Every block of rows stages all of dy, which pays if it then reads each value twice. */
    int64_t fitting = largest_staged_chunk(target, op, &plan.slices);
    plan.staged = slots >= 2 * plan.blocks && fitting > 0;

    transposed lists = {0};
    GPU_TRY(make_chunks(builder, target, op,
                        plan.staged ? gpu_min(fitting, LARGEST_CHUNK) : LARGEST_CHUNK, &lists));
    GPU_TRY(transpose_lists(builder, target, op, &lists));
    return gather_rows(builder, target, op, &plan, &lists);
}
