/* Plans attention's products on cooperative matrices: for f16 and bf16, and for f32 in half
 * precision. */
#include "attention.h"
#include "fragments.h"

#include <inttypes.h>

static gpu_attention_tile tile_of(const gpu_target *target, const gpu_attention_fragments *layout)
{
    int64_t rows = layout->fragment_rows * target->matrices.m;
    int64_t columns = layout->fragment_columns * target->matrices.n;
    return (gpu_attention_tile){
        layout->subgroups * rows, columns, layout->subgroups * target->subgroup_size,
        rows * GPU_ROW_LANES / target->subgroup_size, columns / GPU_ROW_LANES};
}

/* In chunks of 16 bytes, as are the next two. */
static int64_t pitch(const gpu_attention_pass *pass, int64_t size)
{
    return (gpu_round_up(size, pass->target->matrices.k) + GPU_FRAGMENT_PADDING) / 8;
}

static int64_t tile_chunks(const gpu_attention_pass *pass, const gpu_attention_fragments *layout)
{
    int64_t line =
        pitch(pass, gpu_side_size(pass, GPU_QK)) + pitch(pass, gpu_side_size(pass, GPU_YV));
    return gpu_max(layout->stages * tile_of(pass->target, layout).columns * line,
                   layout->subgroups * pass->target->matrices.m *
                       pitch(pass, gpu_largest_size(pass)));
}

/* Where values stay in registers, the passages serve only for the results, and lie over the tiles.
 */
static int64_t passages_start(const gpu_attention_pass *pass, const gpu_attention_fragments *layout)
{
    return pass->target->matrices.sum_order ? 0 : tile_chunks(pass, layout);
}

static int64_t shared_chunks(const gpu_attention_pass *pass, const gpu_attention_fragments *layout)
{
    return gpu_max(tile_chunks(pass, layout),
                   passages_start(pass, layout) +
                       layout->subgroups * gpu_passage_chunks(pass->target));
}

static const gpu_attention_fragments *choose(const gpu_attention_pass *pass)
{
    const gpu_target *target = pass->target;
    const gpu_attention_fragments *chosen = NULL;
    for (const gpu_attention_fragments *layout = target->tuning.attention->cooperative;
         layout->kinds; layout++)
        if (gpu_attention_tile_fits(pass, tile_of(target, layout), layout->kinds, layout->most_size,
                                    16 * shared_chunks(pass, layout)) &&
            (!chosen ||
             gpu_attention_tile_is_better(pass, tile_of(target, layout), tile_of(target, chosen))))
            chosen = layout;
    return chosen;
}

/* A head that does not fill a fragment gains nothing from them, and would lose precision. */
bool gpu_suits_cooperative_attention(const gpu_target *target, const tn_op *op)
{
    tn_type type = op->inputs[0]->type;
    bool is_split = type == TN_F32 && op->precision == TN_PRECISION_SPLIT;
    return gpu_has_matrices_for(target, type, op->precision) && !is_split &&
           op->inputs[0]->shape[3] >= target->matrices.k && gpu_can_open_fragments(target);
}

static bool has_octets(const gpu_attention_pass *pass)
{
    gpu_view view = gpu_view_of_axes(4, 3);
    bool all = tn_type_size(pass->own[GPU_QK]->type) == 2;
    for (int side = GPU_QK; side <= GPU_YV; side++)
        all &= gpu_has_octets(pass->own[side], &view) && gpu_has_octets(pass->walked[side], &view);
    return all;
}

bool gpu_begin_cooperative_attention(gpu_builder *builder, gpu_attention_pass *pass)
{
    const gpu_target *target = pass->target;
    const gpu_attention_fragments *layout =
        gpu_suits_cooperative_attention(target, pass->op) ? choose(pass) : NULL;
    if (!layout)
        return false;
    gpu_attention_tile tile = tile_of(target, layout);
    gpu_begin_attention(builder, pass, tile, true);
    gpu_name(builder, "cooperative tiles %" PRId64 "x%" PRId64 " in %s, %" PRId64 " splits",
             tile.rows, tile.columns, target->matrices.sum_order ? "registers" : "shared memory",
             pass->splits);
    gpu_loops(builder, gpu_attention_visits(pass, tile));
    gpu_define(builder, "FRAGMENT_ROWS", layout->fragment_rows);
    gpu_define(builder, "STAGES", layout->stages);
    gpu_define(builder, "HAS_OCTETS", has_octets(pass));
    if (has_octets(pass))
        gpu_emit_token_readers(builder, pass, gpu_octet_reader);
    gpu_emit_fragments(builder, target, pass->own[GPU_QK]->type, true,
                       16 * shared_chunks(pass, layout));
    gpu_emit_fragment_values(builder, target, passages_start(pass, layout));
    gpu_include(builder, "attention_cooperative.kernel");
    return true;
}
