/* Plans attention and its gradient: the passes, and what they are whichever way they multiply. */
#include "attention.h"

#include "lanes.h"
#include "planners.h"

enum {
    MOST_HEAD_SIZE = 256,
    MOST_TOKENS = 1 << 28, /* sums of a few positions must fit an int */
};

static bool is_backward(const gpu_attention_pass *pass)
{
    return pass->op->kind == TN_OP_ATTENTION_BACKPROP;
}

static bool gives_nan_if_empty(const gpu_attention_pass *pass)
{
    return pass->op->attention->flags & TN_ATTENTION_NAN_IF_EMPTY;
}

static int64_t head_count(const gpu_attention_pass *pass)
{
    return pass->own[GPU_QK]->shape[0] * pass->own[GPU_QK]->shape[2];
}

static int64_t group_count(const gpu_attention_pass *pass, gpu_attention_tile tile)
{
    return head_count(pass) * gpu_divide_up(pass->own[GPU_QK]->shape[1], tile.rows);
}

static gpu_attention_kind kind_of(const gpu_attention_pass *pass)
{
    if (!pass->results[GPU_QK])
        return GPU_ATTENTION_VALUES;
    return pass->results[GPU_YV] ? GPU_ATTENTION_BOTH : GPU_ATTENTION_SLOPES;
}

/* In quads: those of two tiles of queries. */
static int64_t shared_statistics(const gpu_attention_pass *pass, gpu_attention_tile tile)
{
    return pass->owns_keys ? 2 * tile.columns : 0;
}

bool gpu_attention_tile_fits(const gpu_attention_pass *pass, gpu_attention_tile tile,
                             uint32_t kinds, int64_t most_size, int64_t shared_bytes)
{
    return kinds & kind_of(pass) && gpu_largest_size(pass) <= most_size &&
           tile.columns <= tile.group_size && tile.group_size <= pass->target->max_group_size &&
           shared_bytes + 16 * shared_statistics(pass, tile) <= pass->target->shared_bytes;
}

bool gpu_attention_tile_is_better(const gpu_attention_pass *pass, gpu_attention_tile tile,
                                  gpu_attention_tile chosen)
{
    bool is_wasteful = pass->own[GPU_QK]->shape[1] <= chosen.rows / 2 ||
                       group_count(pass, chosen) < pass->target->compute_units;
    return is_wasteful && tile.rows < chosen.rows &&
           tile.group_size >= pass->target->tuning.attention->least_group_size;
}

int64_t gpu_attention_visits(const gpu_attention_pass *pass, gpu_attention_tile tile)
{
    const int64_t *own = pass->own[GPU_QK]->shape, *walked = pass->walked[GPU_QK]->shape;
    return gpu_divide_up(walked[1], tile.columns) * gpu_divide_up(walked[2], own[2]);
}

static void define_band(gpu_builder *builder, const tn_op *op)
{
    const tn_attention_settings *settings = op->attention;
    int64_t far = op->inputs[ATTENTION_Q]->shape[1] + op->inputs[ATTENTION_K]->shape[1];
    int64_t reach = settings->window ? gpu_min(settings->window - 1, far) : far;
    gpu_define_size(builder, "BEHIND", reach);
    gpu_define_size(builder, "AHEAD", settings->flags & TN_ATTENTION_CAUSAL ? 0 : reach);
    gpu_define(builder, "ALIGNS_END", (settings->flags & TN_ATTENTION_ALIGN_END) != 0);
}

static void define_sizes(gpu_builder *builder, const gpu_attention_pass *pass,
                         gpu_attention_tile tile)
{
    const tn_operand *const *inputs = pass->op->inputs;
    const int64_t *q = inputs[ATTENTION_Q]->shape, *k = inputs[ATTENTION_K]->shape;
    int64_t own = pass->own[GPU_QK]->shape[1], walked = pass->walked[GPU_QK]->shape[1];
    gpu_define_size(builder, "BATCH", q[0]);
    gpu_define_size(builder, "QUERIES", q[1]);
    gpu_define(builder, "HEADS", q[2]);
    gpu_define_size(builder, "KEYS", k[1]);
    gpu_define(builder, "KEY_HEADS", k[2]);
    gpu_define(builder, "DEPTH", gpu_side_size(pass, GPU_QK));
    gpu_define(builder, "WIDTH", gpu_side_size(pass, GPU_YV));
    gpu_define_size(builder, "OWN_TOKENS", own);
    gpu_define(builder, "TILE_ROWS", tile.rows);
    gpu_define(builder, "TILE_COLUMNS", tile.columns);
    gpu_define(builder, "HELD_ROWS", tile.held_rows);
    gpu_define(builder, "HELD_COLUMNS", tile.held_columns);
    gpu_define(builder, "IS_RAGGED",
               gpu_sizes_vary(pass->op) || inputs[ATTENTION_LENGTH] || own % tile.rows ||
                   walked % tile.columns);

    int64_t heads = head_count(pass);
    int64_t bytes = gpu_footprint(pass->walked[GPU_QK]) + gpu_footprint(pass->walked[GPU_YV]);
    int64_t cache = pass->target->tuning.tiled->unit_cache_bytes * pass->target->compute_units;
    gpu_define_size(builder, "HEAD_BAND", gpu_divide_up(heads, gpu_divide_up(bytes, cache)));
}

static void emit_optional_inputs(gpu_builder *builder, const tn_op *op)
{
    const tn_operand *mask = op->inputs[ATTENTION_MASK], *length = op->inputs[ATTENTION_LENGTH];
    gpu_view scores = gpu_scalar_view(4), batch = gpu_scalar_view(1);
    gpu_define(builder, "HAS_MASK", mask != NULL);
    gpu_define(builder, "HAS_LENGTH", length != NULL);
    if (mask) {
        gpu_define_type(builder, "MASK", mask->type);
        gpu_define(builder, "MASK_IS_BOOL", mask->type == TN_BOOL);
        gpu_reader(builder, "mask", mask, &scores);
    }
    if (length) {
        gpu_define_type(builder, "LENGTH", length->type);
        gpu_reader(builder, "length", length, &batch);
    }
}

static void emit_statistic_writers(gpu_builder *builder, const tn_operand *const *outputs)
{
    gpu_view view = gpu_scalar_view(3);
    gpu_define(builder, "HAS_MAXIMUM", outputs[ATTENTION_MAXIMUM] != NULL);
    gpu_define(builder, "HAS_SUM", outputs[ATTENTION_SUM] != NULL);
    if (outputs[ATTENTION_MAXIMUM])
        gpu_writer(builder, "maximum", outputs[ATTENTION_MAXIMUM], &view);
    if (outputs[ATTENTION_SUM])
        gpu_writer(builder, "sum", outputs[ATTENTION_SUM], &view);
}

static void emit_statistics(gpu_builder *builder, const gpu_attention_pass *pass,
                            gpu_attention_tile tile)
{
    const tn_op *op = pass->op;
    gpu_view view = gpu_scalar_view(3);
    if (pass->owns_keys)
        gpu_shared(builder, "float4", 16, "statistics", shared_statistics(pass, tile));
    if (is_backward(pass)) {
        gpu_reader(builder, "maximum", op->inputs[ATTENTION_GIVEN_MAXIMUM], &view);
        gpu_reader(builder, "sum", op->inputs[ATTENTION_GIVEN_SUM], &view);
        gpu_reader(builder, "dot", op->inputs[ATTENTION_DOT], &view);
    } else {
        emit_statistic_writers(builder, pass->splits > 1 ? pass->partials : op->outputs);
    }
}

void gpu_emit_token_readers(gpu_builder *builder, const gpu_attention_pass *pass,
                            gpu_reader_fn *emit)
{
    gpu_view view = gpu_view_of_axes(4, 3);
    emit(builder, "own_qk", pass->own[GPU_QK], &view);
    emit(builder, "own_yv", pass->own[GPU_YV], &view);
    emit(builder, "walked_qk", pass->walked[GPU_QK], &view);
    emit(builder, "walked_yv", pass->walked[GPU_YV], &view);
}

/* Folding saves a third of the arithmetic beside the products, which shows only on matrix units. */
static bool may_fold_scale(const tn_op *op)
{
    const tn_operand *mask = op->inputs[ATTENTION_MASK];
    return (!mask || mask->type == TN_BOOL) && op->attention->scale > 1e-6 &&
           op->attention->scale < 1e6;
}

/* A few queries against many keys, as in generating text, would leave most units idle. */
static void split_keys(gpu_builder *builder, gpu_attention_pass *pass, gpu_attention_tile tile)
{
    const gpu_attention_tuning *tuning = pass->target->tuning.attention;
    int64_t groups = group_count(pass, tile), units = pass->target->compute_units;
    pass->splits =
        gpu_min(tuning->split_groups_per_unit * units / groups,
                gpu_attention_visits(pass, tile) / (tile.rows > 1 ? tuning->split_visits : 1));
    if (is_backward(pass) || groups >= units || pass->splits < 2) {
        pass->splits = 1;
        return;
    }
    const int64_t *y = pass->results[GPU_YV]->shape, layers = pass->splits * y[0];
    pass->results[GPU_YV] = pass->partials[ATTENTION_Y] =
        gpu_scratch(builder, TN_F32, 4, (const int64_t[]){layers, y[1], y[2], y[3]});
    for (int i = ATTENTION_MAXIMUM; i <= ATTENTION_SUM; i++)
        pass->partials[i] = gpu_scratch(builder, TN_F32, 3, (const int64_t[]){layers, y[2], y[1]});
}

static tn_status join_splits(gpu_builder *builder, const gpu_attention_pass *pass)
{
    const tn_operand *y = pass->op->outputs[ATTENTION_Y];
    gpu_view tokens = gpu_scalar_view(4), rows = gpu_scalar_view(3);
    gpu_begin_lanes(builder, pass->target, "attention_splits", TN_F32, tn_operand_elements(y), 1);
    gpu_loops(builder, 2 * pass->splits);
    gpu_define_several(builder, "SPLITS", pass->splits);
    gpu_define_size(builder, "BATCH", y->shape[0]);
    gpu_define_size(builder, "QUERIES", y->shape[1]);
    gpu_define(builder, "HEADS", y->shape[2]);
    gpu_define(builder, "WIDTH", y->shape[3]);
    gpu_define(builder, "NAN_IF_EMPTY", gives_nan_if_empty(pass));
    gpu_reader(builder, "partial_y", pass->partials[ATTENTION_Y], &tokens);
    gpu_reader(builder, "partial_maximum", pass->partials[ATTENTION_MAXIMUM], &rows);
    gpu_reader(builder, "partial_sum", pass->partials[ATTENTION_SUM], &rows);
    gpu_writer(builder, "y", y, &tokens);
    emit_statistic_writers(builder, pass->op->outputs);
    gpu_include(builder, "attention_splits.kernel");
    return gpu_end(builder);
}

void gpu_begin_attention(gpu_builder *builder, gpu_attention_pass *pass, gpu_attention_tile tile,
                         bool on_matrices)
{
    const tn_op *op = pass->op;
    gpu_view view = gpu_view_of_axes(4, 3);
    split_keys(builder, pass, tile);
    gpu_begin(builder, "attention", (uint32_t)tile.group_size,
              group_count(pass, tile) * pass->splits);
    gpu_work(builder, (double)(group_count(pass, tile) * tile.rows * tile.columns) *
                          (double)(gpu_attention_visits(pass, tile) * 3 * gpu_largest_size(pass)));
    define_sizes(builder, pass, tile);
    define_band(builder, op);
    gpu_define_float(builder, "SCALE", (float)op->attention->scale);
    gpu_define(builder, "FOLDS_SCALE", on_matrices && may_fold_scale(op));
    gpu_define_several(builder, "SPLITS", pass->splits);
    gpu_define(builder, "NAN_IF_EMPTY", pass->splits == 1 && gives_nan_if_empty(pass));
    gpu_define(builder, "IS_BACKWARD", is_backward(pass));
    gpu_define(builder, "OWNS_KEYS", pass->owns_keys);
    gpu_define(builder, "SUMS_QK", pass->results[GPU_QK] != NULL);
    gpu_define(builder, "SUMS_YV", pass->results[GPU_YV] != NULL);
    gpu_emit_token_readers(builder, pass, gpu_reader);
    for (int side = GPU_QK; side <= GPU_YV; side++)
        if (pass->results[side])
            gpu_writer(builder, side == GPU_QK ? "result_qk" : "result_yv", pass->results[side],
                       &view);
    emit_optional_inputs(builder, op);
    emit_statistics(builder, pass, tile);
    gpu_include(builder, "attention_tiles.kernel");
}

static tn_status plan_pass(gpu_builder *builder, gpu_attention_pass *pass, bool is_first)
{
    if (!gpu_begin_thin_attention(builder, pass) &&
        !gpu_begin_cooperative_attention(builder, pass) &&
        !gpu_begin_tiled_attention(builder, pass))
        return gpu_host->fail(TN_UNSUPPORTED, "no tile of attention fits the device");
    if (!is_first)
        gpu_independent(builder);
    gpu_include(builder, "attention.kernel");
    GPU_TRY(gpu_end(builder));
    return pass->splits > 1 ? join_splits(builder, pass) : TN_OK;
}

static tn_status plan_gradient(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *const *in = op->inputs, *const *out = op->outputs;
    gpu_attention_pass keys = {target,
                               op,
                               true,
                               {in[ATTENTION_K], in[ATTENTION_V]},
                               {in[ATTENTION_Q], in[ATTENTION_DY]},
                               .results = {out[ATTENTION_K], out[ATTENTION_V]}};
    gpu_attention_pass queries = {target,
                                  op,
                                  false,
                                  {in[ATTENTION_Q], in[ATTENTION_DY]},
                                  {in[ATTENTION_K], in[ATTENTION_V]},
                                  .results = {out[ATTENTION_Q], NULL}};
    bool is_joint = gpu_largest_size(&keys) <= target->tuning.attention->most_joint_size;
    if (!is_joint) {
        gpu_attention_pass values = keys;
        values.results[GPU_QK] = keys.results[GPU_YV] = NULL;
        GPU_TRY(plan_pass(builder, &values, true));
    }
    GPU_TRY(plan_pass(builder, &keys, is_joint));
    return plan_pass(builder, &queries, false);
}

tn_status gpu_plan_attention(gpu_builder *builder, const gpu_target *target, const tn_op *op)
{
    const tn_operand *q = op->inputs[ATTENTION_Q], *k = op->inputs[ATTENTION_K],
                     *v = op->inputs[ATTENTION_V];
    if (q->type == TN_F64)
        return gpu_host->fail(TN_UNSUPPORTED, "has no attention in f64");
    if (gpu_max(q->shape[3], v->shape[3]) > MOST_HEAD_SIZE ||
        gpu_max(q->shape[1], k->shape[1]) > MOST_TOKENS)
        return gpu_host->fail(TN_UNSUPPORTED, "attention takes heads of up to %d, and %d tokens",
                              MOST_HEAD_SIZE, MOST_TOKENS);
    if (op->kind == TN_OP_ATTENTION_BACKPROP)
        return plan_gradient(builder, target, op);
    /* Nothing reads the own operand of YV. */
    gpu_attention_pass pass = {target, op,     false,
                               {q, q}, {k, v}, .results = {NULL, op->outputs[ATTENTION_Y]}};
    return plan_pass(builder, &pass, true);
}
