/* Plans attention's products in ordinary arithmetic. */
#include "attention.h"

#include <inttypes.h>

static gpu_attention_tile tile_of(const gpu_attention_threads *layout)
{
    return (gpu_attention_tile){layout->group_size / layout->across * layout->held_rows,
                                layout->across * layout->held_columns, layout->group_size,
                                layout->held_rows, layout->held_columns};
}

/* The quads of one step of summing, without the weights. */
static int64_t vector_quads(const gpu_attention_pass *pass, const gpu_attention_threads *layout)
{
    return layout->sum_step *
           gpu_round_up(gpu_divide_up(gpu_largest_size(pass), 4), layout->across);
}

static int64_t shared_quads(const gpu_attention_pass *pass, const gpu_attention_threads *layout)
{
    gpu_attention_tile tile = tile_of(layout);
    return gpu_max((tile.rows + tile.columns) * (layout->score_step + 1),
                   tile.rows * (tile.columns / 4 + 1) + vector_quads(pass, layout));
}

static const gpu_attention_threads *choose(const gpu_attention_pass *pass)
{
    const gpu_attention_threads *chosen = NULL;
    for (const gpu_attention_threads *layout = pass->target->tuning.attention->tiled; layout->kinds;
         layout++)
        if (gpu_attention_tile_fits(pass, tile_of(layout), layout->kinds, layout->most_size,
                                    16 * shared_quads(pass, layout)) &&
            (!chosen || gpu_attention_tile_is_better(pass, tile_of(layout), tile_of(chosen))))
            chosen = layout;
    return chosen;
}

bool gpu_begin_tiled_attention(gpu_builder *builder, gpu_attention_pass *pass)
{
    const gpu_attention_threads *layout = choose(pass);
    if (!layout)
        return false;
    gpu_attention_tile tile = tile_of(layout);
    int64_t tokens_at_once = layout->group_size / layout->score_step;
    int64_t to_score =
        gpu_divide_up(tile.rows, tokens_at_once) + gpu_divide_up(tile.columns, tokens_at_once);
    int64_t to_sum = gpu_divide_up(vector_quads(pass, layout), layout->group_size);
    gpu_begin_attention(builder, pass, tile, false);
    gpu_name(builder,
             "tiles %" PRId64 "x%" PRId64 ", %" PRId64 "x%" PRId64 " a thread, %" PRId64 " splits",
             tile.rows, tile.columns, tile.held_rows, tile.held_columns, pass->splits);
    /* Up to four products, with a loop over their steps and one over each step's quads. */
    gpu_loops(builder,
              gpu_attention_visits(pass, tile) * (gpu_largest_size(pass) + tile.columns + 16));
    gpu_define(builder, "ACROSS", layout->across);
    gpu_define(builder, "SCORE_STEP", layout->score_step);
    gpu_define(builder, "SUM_STEP", layout->sum_step);
    gpu_define(builder, "STAGED_QUADS", gpu_max(to_score, to_sum));
    gpu_shared(builder, "float4", 16, "tiles", shared_quads(pass, layout));
    gpu_include(builder, "attention_tiled.kernel");
    return true;
}
