/* Plans sort as passes of sort.kernel, each of which leaves fewer sorted runs in every line. */
#include "lines.h"
#include "planners.h"

/* Where a sorted segment keeps at most this share, sorting the survivors again leaves fewer runs
 * than merging them would. */
enum { RESORTED_SHARE = 4 };

/* Lines between two passes, in scratch memory. */
typedef struct sorted_runs {
    const tn_operand *keys, *positions;
    int64_t length; /* of a line */
    int64_t run;    /* of each run but the last */
} sorted_runs;

static tn_type key_type(const tn_op *op)
{
    return tn_type_size(op->inputs[0]->type) == 8 ? TN_I64 : TN_I32;
}

static int64_t kept_count(const tn_op *op)
{
    return op->outputs[op->outputs[0] ? 0 : 1]->shape[1];
}

static bool is_one_run(const sorted_runs *runs)
{
    return runs->length <= runs->run;
}

/* What is left of a line when each `span` of it is sorted and cut to the elements that matter. */
static sorted_runs runs_after(const tn_op *op, int64_t length, int64_t span)
{
    int64_t run = gpu_min(span, kept_count(op));
    return (sorted_runs){.length = length / span * run + gpu_min(length % span, run), .run = run};
}

static void add_operands(gpu_builder *builder, const tn_op *op, const sorted_runs *from,
                         const sorted_runs *to)
{
    const gpu_view view = gpu_view_of_lines();
    gpu_define(builder, "IS_FIRST", !from->keys);
    gpu_define(builder, "IS_LAST", is_one_run(to));
    gpu_define(builder, "HAS_VALUES", op->outputs[0] != NULL);
    gpu_define(builder, "HAS_INDICES", op->outputs[1] != NULL);
    if (!from->keys || is_one_run(to))
        gpu_reader(builder, "x", op->inputs[0], &view);
    if (from->keys) {
        gpu_reader(builder, "keys", from->keys, &view);
        gpu_reader(builder, "positions", from->positions, &view);
    }
    if (!is_one_run(to)) {
        gpu_writer(builder, "next_keys", to->keys, &view);
        gpu_writer(builder, "next_positions", to->positions, &view);
        return;
    }
    if (op->outputs[0])
        gpu_writer(builder, "y", op->outputs[0], &view);
    if (op->outputs[1]) {
        gpu_define_type(builder, "INDEX", op->outputs[1]->type);
        gpu_writer(builder, "index", op->outputs[1], &view);
    }
}

/* Ends a dispatch that gpu_begin_lines has started. */
static tn_status end_pass(gpu_builder *builder, const tn_op *op, uint32_t group_size,
                          const sorted_runs *from, const sorted_runs *to)
{
    size_t key_size = tn_type_size(key_type(op));
    gpu_define_type(builder, "VALUE", op->inputs[0]->type);
    gpu_define(builder, "VALUE_IS_FLOAT", tn_type_is_float(op->inputs[0]->type));
    gpu_define_type(builder, "KEY", key_type(op));
    gpu_define(builder, "KEY_BITS", 8 * (int64_t)key_size);
    gpu_define(builder, "DESCENDS", op->method == TN_METHOD_MAX);
    gpu_define_size(builder, "NEXT_RUN", to->run);
    gpu_shared(builder, "KEY", key_size, "keys", gpu_line_slots(group_size));
    gpu_shared(builder, "int", sizeof(int32_t), "positions", gpu_line_slots(group_size));
    add_operands(builder, op, from, to);
    gpu_include(builder, "sort.kernel");
    return gpu_end(builder);
}

static void begin_merge(gpu_builder *builder, gpu_line_tiling tiling, const sorted_runs *from,
                        const sorted_runs *to)
{
    tiling.segment = (int64_t)tiling.group_size * GPU_LINE_ITEMS;
    int64_t pieces = gpu_divide_up(to->run, tiling.segment);
    /* The tiles cover the results, with each run but the last rounded up to whole tiles. */
    tiling.length = ((gpu_divide_up(to->length, to->run) - 1) * pieces * tiling.segment) +
                    (to->length - 1) % to->run + 1;
    tiling.interleaves = false;
    gpu_begin_lines(builder, "sort_merge", &tiling);
    gpu_define(builder, "MERGES", 1);
    gpu_define_size(builder, "PIECES", pieces);
    gpu_define_size(builder, "RUN", from->run);
    gpu_define_size(builder, "ALL_RUNS", from->length);
    gpu_shared(builder, "uint", sizeof(uint32_t), "splits", 2);
}

tn_status gpu_plan_sort(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *x = op->inputs[0];
    const int64_t slot_bytes = (int64_t)(tn_type_size(key_type(op)) + sizeof(int32_t));
    gpu_line_tiling tiling = gpu_tile_lines(target, op, x, slot_bytes, 1);
    const bool resorts = kept_count(op) * RESORTED_SHARE <= tiling.segment;
    /* The passes take turns between two places, each as large as its first use. */
    sorted_runs from = {.length = tiling.length}, places[2] = {0};
    for (int pass = 0; pass == 0 || !is_one_run(&from); pass++) {
        bool merges = pass > 0 && !resorts;
        if (pass > 0 && resorts) {
            tn_operand survivors = *from.keys;
            survivors.shape[1] = from.length;
            tiling = gpu_tile_lines(target, op, &survivors, slot_bytes, 1);
        }
        sorted_runs to = runs_after(op, from.length, merges ? 2 * from.run : tiling.segment);
        sorted_runs *place = &places[pass % 2];
        if (!is_one_run(&to) && !place->keys) {
            const int64_t shape[] = {tiling.lines, to.length, 1};
            place->keys = gpu_scratch(builder, key_type(op), 3, shape);
            place->positions = gpu_scratch(builder, TN_I32, 3, shape);
        }
        to.keys = place->keys;
        to.positions = place->positions;
        if (merges) {
            begin_merge(builder, tiling, &from, &to);
        } else {
            gpu_begin_lines(builder, "sort", &tiling);
            gpu_define(builder, "MERGES", 0);
        }
        GPU_TRY(end_pass(builder, op, tiling.group_size, &from, &to));
        from = to;
        gpu_name(builder, pass ? "sort in %d passes" : "sort", pass + 1);
    }
    return TN_OK;
}
