/* Plans the product kernel without shared memory, which can compute any product on any target. */
#include "product.h"

#include <inttypes.h>

enum { MOST_UNROLLED = 32 };

/* As in a depthwise convolution of channels that lie last. */
static bool batch_is_innermost(const gpu_product *product)
{
    return gpu_spacing(product->left.operand, product->left.batch) <= 4;
}

/* Tiles pay for themselves only where each value that is loaded is used several times. */
bool gpu_suits_direct(const gpu_target *target, const gpu_product *product)
{
    const gpu_product_tuning *tuning = target->tuning.product;
    int64_t rows = product->left.extent, columns = product->right.extent;
    if (gpu_min(rows, columns) < tuning->direct_batched_extent && batch_is_innermost(product))
        return true;
    return product->depth <= tuning->direct_depth ||
           (product->depth <= tuning->direct_narrow_depth &&
            columns <= tuning->direct_narrow_columns);
}

tn_status gpu_plan_direct(gpu_builder *builder, const gpu_target *target,
                          const gpu_product *product)
{
    gpu_tile tile = {1, product->right.extent > 4 ? 8 : 4, 1, 1};
    int64_t splits_to_fill_device =
        (int64_t)target->compute_units * 1024 / gpu_tile_count(product, tile);
    tile.splits = gpu_max(gpu_least_splits(target, product, 1),
                          gpu_min(splits_to_fill_device, product->depth / 64));
    tile = gpu_even_splits(product, tile);
    uint32_t group_size = gpu_group_size(target, 128);

    gpu_begin(builder, "product_direct", group_size,
              gpu_divide_up(gpu_tile_count(product, tile), group_size));
    gpu_name(builder, "direct, %" PRId64 " splits", tile.splits);
    gpu_define(builder, "BATCH_INNERMOST", batch_is_innermost(product));
    int64_t steps = gpu_divide_up(product->depth, tile.splits);
    bool sums_filters = product->left.is_filters || product->right.is_filters;
    bool unrolls = steps <= MOST_UNROLLED && (sums_filters || !gpu_sizes_vary(product->op));
    gpu_define(builder, "UNROLLED_STEPS", unrolls ? steps : 0);
    const tn_operand *partials = gpu_emit_product(builder, product, tile);
    gpu_emit_factor(builder, "left", &product->left, tile.rows, false);
    gpu_emit_factor(builder, "right", &product->right, tile.columns, false);
    gpu_include(builder, "product_direct.kernel");
    return gpu_end_product(builder, target, product, partials);
}
