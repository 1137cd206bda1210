/* The one tiled product behind matmul and the convolutions: left [rows, depth] by right [depth,
 * columns], each dimension being any view.
 *
 * A task sums a tile over the depth, a block at a time, and hands it to the epilogue while it is in
 * cache. Tiles never change the order of a sum, so they may follow the number of threads. A long
 * depth under a small result is cut into slices, by the shapes alone. */
#pragma once

#include "finish.h"
#include "packed.h"
#include "stream.h"

enum { CACHED_ELEMENTS = 1 << 17 }; /* of a factor that fits a second-level cache whole */

/* How the right factor becomes panels: strips as wide as the micro-kernel's, row after row. */
typedef enum packing {
    PACK_NEVER,     /* its rows are contiguous already */
    PACK_IN_TASK,   /* each panel just before its first use in a tile */
    PACK_IN_LAUNCH, /* all of it first, as many tasks use each panel */
    PACK_ONCE,      /* a constant, which the core keeps packed */
} packing;

/* The sums are kept in `running` between blocks of the depth, and end in the target. */
typedef void sum_fn(const cpu_job *job, char *memory, int64_t batch, region area, int64_t slice,
                    tile running, const sums_target *target);

/* The start of the state of every op that is a product. */
typedef struct cpu_product {
    cpu_kernel kernel;

    /* What the op sets before plan_product. */
    cpu_factor left, right;
    bool left_is_shared; /* it lies at `left_copy` in shared scratch, not in its input */
    size_t left_copy;
    bool lanewise;           /* each column has a left factor of its own, next to the others */
    bool batches_in_columns; /* of the result; else they are the outermost rows */
    bool may_use_blas;
    sum_fn *sum;        /* unless NULL, takes the place of sum_tile, and there are no slices */
    bool has_own_tiles; /* `tiles` is set, and `sum` takes panels one by one with find_panel */

    const typed_routines *typed;
    int64_t batches, depth, block_depth, slice_depth, slices;
    cpu_grid tiles;
    int64_t tile_pitch, panel_width;
    int64_t strip_rows; /* of a tile, which pass all its panels before the next ones do */
    packing packing;
    panel_shape packed; /* of all its panels; one band unless they are packed once */
    bool packs_left, uses_blas;
    size_t row_offsets, depth_offsets, left_block, right_panel, sums; /* of a worker */
    size_t panels, partials;                                          /* shared */
    cpu_stream result;
    cpu_finish finish; /* where it applies, it takes the place of the stream */
} cpu_product;

/* With a `result_walk`, run_product writes the op's output. Without one the op calls pack_right and
 * sum_tile itself, for tiles of at most `most_rows`. */
void plan_product(cpu_product *product, const cpu_walk *result_walk, int64_t most_rows);
void run_product(cpu_job *job);

/* Whether a matmul is faster as matmul_lines.c runs it. */
bool suits_few_rows_by_lines(const cpu_device *device, const tn_op *op);

void pack_right(cpu_job *job);
sum_fn sum_tile;

/* The following serve a `sum` of the op's own. */
const char *factor_address(const cpu_job *job, const cpu_factor *factor, int64_t batch);
/* `copy` is where a task packs the panel, and has done so already unless `is_new`. */
tile find_panel(const cpu_job *job, int64_t batch, region area, void *copy, bool is_new);
/* Takes finished sums to the target, through its epilogue. */
void store_tile(const cpu_job *job, char *memory, region area, tile sums,
                const sums_target *target);
/* Multiplies a block of the left factor, to which the call points, by each of the tile's panels. */
void multiply_block(const cpu_job *job, char *memory, int64_t batch, region area, region block,
                    int64_t depth_end, panel_product *call);

static inline int64_t padded_columns(const cpu_product *product)
{
    return round_up(product->tiles.columns, product->typed->lanes);
}

/* Whether the running sums can lie in the output. An addend or a gate may share its memory, and so
 * may the scale or the bias of a single row, whose pitch is 0. */
static inline bool sums_in_place(const cpu_product *product)
{
    const cpu_finish *finish = &product->finish;
    return finish->applies && !finish->addend.is_present && !finish->gate.is_present &&
           finish->result.pitch != 0;
}
