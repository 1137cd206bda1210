/* The inner loops of the CPU plugin. The files beside this one are compiled once for each
 * instruction set, and each time fill in one `cpu_routines`. Sizes, strides and pitches count
 * elements. No routine touches memory outside the rows and width it is given, unless it says so. */
#pragma once

#include <tenon/plugin.h>

enum {
    TYPE_COUNT = TN_BOOL + 1,
    CODE_COUNT = TN_CODE_ROUND + 1,
    GROUP = 16, /* instructions work on whole groups of this many elements */
    CACHE_LINE = 64,
};

/* Rows of neighbouring elements of a value type. A bool is an i32 that holds 0 or 1. */
typedef struct tile {
    void *data;
    int64_t pitch;
} tile;

/* One value of an expression, for a block of elements. */
typedef struct block_value {
    const void *data;
    int64_t step;  /* from one group to the next: GROUP, or 0 if all elements are equal */
    int64_t ahead; /* bytes from here to where a later block lies, for chains to prefetch */
} block_value;

/* The target may be the same memory as an argument. */
typedef void instruction_fn(const tn_instruction *instruction, const block_value *values,
                            void *target, int64_t count);

/* A tile, and the strided memory of a stored type that it is copied from or to. */
typedef struct transfer {
    tile tile;
    void *memory;
    int64_t row_stride, column_stride, rows, width;
} transfer;

typedef void transfer_fn(const transfer *area);

/* Where sums go. f32 ones may get an epilogue on the way, of the terms that have data:
 * result[r][c] = clamp((sum * scale[c] + bias[c] + decay * addend[r][c]) * factor + addend[r][c]),
 * or 0 where gate[r][c] <= 0. */
typedef struct sums_target {
    tile result, addend, gate;
    const void *scale, *bias;
    bool has_decay, has_factor, clamps;
    float decay, factor, lowest, highest;
} sums_target;

/* How many rows the micro-kernel takes at a time. */
enum {
    FULL_PANEL_ROWS = 6,  /* of the widest panel, whose sums take three quarters of the registers */
    MOST_ROWS = 8,        /* of others: each row's pointer takes a general register */
    FEW_ROWS = 4,         /* the most of multiply_few */
    LINES_TOGETHER = 4,   /* that go side by side where the lanes run along them */
    FEW_ROWS_VECTORS = 8, /* the most that it takes side by side */
};

/* The range of panel_product's `run`. A length in it divides the rows of the usual filters. */
enum { SHORTEST_RUN = 3, LONGEST_RUN = 5 };

/* target[r][c] = earlier[r][c] + sum over k of left[row_offsets[r] + depth_offsets[k]] *
 * right[k][c]. The width is at most one panel, and the right factor is read in whole vectors. */
typedef struct panel_product {
    const void *left;
    const int64_t *row_offsets, *depth_offsets;
    tile right, earlier; /* the latter may have no data, or be the target's result */
    sums_target target;
    int64_t rows, depth, width;
    int64_t run;          /* unless 0, the depth offsets come in consecutive runs of this length */
    const char *upcoming; /* the next panel, to be prefetched, or NULL */
} panel_product;

/* Weights that are contiguous along the sum, of f32 or a 16-bit float type. */
typedef struct float_lines {
    const char *data;
    tn_type type;
    int64_t pitch, count, depth;
} float_lines;

/* A tile whose elements are grouped into sets, such as those that a reduction combines. Each row
 * is a set if `along`, and otherwise each column is. */
typedef struct sets {
    tile values;
    int64_t rows, width;
    bool along;
} sets;

/* For each set: target = (value - center) * scale + other * other_scale + shift. Without
 * `other` the last two terms are left out, and a NULL center or shift is 0. */
typedef struct affine_terms {
    const void *center, *scale, *other_scale, *shift;
    tile other;
} affine_terms;

/* `count` windows that have the same taps. Window i covers the rows i * step + taps[t] of `x` and
 * `dx`, and belongs to row i of `y`. */
typedef struct window_run {
    tile x, dx, weights; /* tap t has row tap_numbers[t] of the weights */
    sums_target y;       /* of a pool, only the result */
    const int64_t *taps, *tap_numbers;
    int64_t tap_count, step, count, width;
    bool maximum;
    bool disjoint; /* no element is in two windows */
    double scale;  /* of a mean */
} window_run;

typedef void window_fn(const window_run *run);

/* `count` lists of rows of a table, end to end. Each listed row has a weight unless `weights` is
 * NULL. */
typedef struct row_lists {
    tile table;
    const int64_t *rows, *ends;
    const void *weights;
    int64_t count, width;
    bool adds;     /* a gathered sum starts from what its row holds */
    tile upcoming; /* if it has data: a row to prefetch with each list */
} row_lists;

/* Attention's scores, with a row for each key. The routines that take them work on whole vectors
 * of queries, in every tile. */
typedef struct score_tile {
    tile scores;
    int64_t keys, queries;
} score_tile;

/* Query i sees the rows from firsts[i] to before ends[i], if a mask with data lets it. */
typedef struct score_limits {
    void *firsts, *ends;
    tile mask;
    bool mask_is_bool;
} score_limits;

/* The rows of a tile with each query's statistics. */
enum { TOTAL_SUM, TOTAL_MAXIMUM, TOTAL_DOT, TOTAL_COUNT };

/* Winograd's convolution makes a block of results from a patch of the input and a filter. All three
 * are squares, and each is transformed to as many points as a patch has. */
enum { PATCH_SIDE = 6, BLOCK_SIDE = 4, FILTER_SIDE = 3, POINTS = PATCH_SIDE * PATCH_SIDE };
typedef enum transform_kind {
    FROM_PATCH,
    FROM_FILTER,
    FROM_BLOCK,
    TO_FILTER,
    TO_BLOCK,
} transform_kind;

/* `count` squares. For each element of the first, row by row, there is an address with `width`
 * channels, a multiple of GROUP. The next square lies a step further on. */
typedef struct square_series {
    const float *const *sources;
    float *const *targets;
    int64_t width, count, source_step, target_step;
} square_series;

/* A small matrix: target i is the sum of factors[i][j] * source j. */
enum { MOST_MIXED = 8 };
typedef struct mixing {
    int64_t sources, targets; /* at least FILTER_SIDE sources */
    float factors[MOST_MIXED][MOST_MIXED];
} mixing;

/* What exists for one value type. */
typedef struct typed_routines {
    int64_t lanes, panel_width;
    instruction_fn *instructions[CODE_COUNT];
    instruction_fn *cast_from[TYPE_COUNT];
    instruction_fn *is_nonzero;

    /* Fills the tile with the offsets that a transfer would read, counted from `first`. */
    void (*fill_offsets)(const transfer *area, int64_t first);
    void (*add)(tile target, tile source, int64_t rows, int64_t width);
    void (*multiply)(const panel_product *product);
    /* Each set's sum, product, minimum or maximum, merged into `results` if `merge`. */
    void (*fold)(tn_method method, const sets *in, void *results, bool merge);
    /* Updates each set's extreme and its position. The tile starts at position `first`. */
    void (*find_extremes)(bool largest, const sets *in, int64_t first, void *extremes,
                          int64_t *positions);
    /* List i belongs to row i of `own`. gather_rows sets that row to the weighted sum of the
     * listed rows, and scatter_rows adds it, weighted, to each of them. */
    void (*gather_rows)(const row_lists *lists, tile own);
    void (*scatter_rows)(const row_lists *lists, tile own);

    /* From here on, for floats only. */
    /* Like multiply, but column c reads `left` c elements further on. */
    void (*multiply_lanewise)(const panel_product *product);
    /* Let d = value - center, and u = other, or d if `other` has no data. This adds each set's sum
     * of u to `first`, and its sum of u * d to `second`. */
    void (*add_moments)(const sets *in, tile other, const void *centers, void *first, void *second);
    void (*apply_affine)(const sets *in, const affine_terms *terms, tile target);
    /* target = exp(value - the row's maximum). Prefetches as many bytes from `upcoming` as it
     * reads.
     */
    void (*exponentiate)(const sets *in, tile target, void *maxima, void *sums,
                         const char *upcoming);
    /* target = value * scale + shift, with a scale and a shift for each row. */
    void (*scale_rows)(const sets *in, const void *scales, const void *shifts, tile target);
    double (*sum_below)(const void *values, int64_t width, double top); /* of top - value */
    /* Over the targets that are not 0: their sum, and the sum of target * (maximum - logit). */
    void (*score_targets)(const void *logits, const void *targets, int64_t width, double maximum,
                          double *total, double *score);
    /* For at most a vector of queries. Keys, queries and values are rows of `width` elements, and
     * `totals` has a row for each element. */
    void (*score_few)(const score_tile *out, tile keys, tile queries, int64_t width);
    void (*add_values_of_few)(const score_tile *weights, tile values, tile totals, int64_t width);
    void (*hide_scores)(const score_tile *in, const score_limits *limits);
    /* Turns scores into exp(score - maximum). `totals` has `width` rows of sums with such weights,
     * and then the statistics. They are brought to the new maximum, and the sum to the new keys. */
    void (*weigh_scores)(const score_tile *in, tile totals, int64_t width);
    /* Turns scores into probabilities, and their gradients into those of the unscaled scores. */
    void (*differentiate_scores)(const score_tile *in, tile gradients, tile statistics,
                                 double scale);
    window_fn *pool, *convolve;
    window_fn *pool_backprop; /* adds to dx, whose rows are whole vectors, unless `disjoint` */
    /* Adds row i of `source` to the elements from target[offsets[i]] on. */
    void (*add_at)(void *target, const int64_t *offsets, tile source, int64_t rows, int64_t width);

    /* The rest is for f32 only. */
    /* Like multiply, for whole panels of a stored type that lie `panel_bytes` apart. Does the first
     * few within the width, and gives their width, which may be 0. */
    int64_t (*multiply_few)(const panel_product *product, tn_type type, int64_t panel_bytes);
    /* One row by each line. Writes a multiple of LINES_TOGETHER results. */
    void (*multiply_lines)(const float_lines *lines, const float *row, float *results);
    bool widens_f16; /* in registers, which these two need for that type */
    bool outruns_blas;
    /* Applies a Winograd transform. Returns false if TO_BLOCK gave a NaN or an infinity. */
    bool (*transform)(transform_kind kind, const square_series *squares);
    /* Reads its sources in whole vectors, each before it writes there. Returns false if a target
     * got a NaN or an infinity. */
    bool (*mix_rows)(const mixing *by, const float *const *sources, float *const *targets,
                     int64_t width);
} typed_routines;

typedef struct cpu_routines {
    const typed_routines *typed[TYPE_COUNT]; /* by stored type */
    transfer_fn *widen[TYPE_COUNT], *narrow[TYPE_COUNT];
    instruction_fn *round_trip[TYPE_COUNT]; /* TN_CODE_NARROW; NULL where it changes nothing */
    instruction_fn *logical_not, *random;
    /* Writes whole cache lines of 32-bit elements without reading or keeping them. On x86 another
     * thread may rely on them only after a store fence. */
    transfer_fn *write_past_cache;
    /* Copies the rows of a tile of i32 indices end to end, each up to its first -1. False if
     * an index before that is outside [0, limit). */
    bool (*copy_lists)(tile indices, int64_t count, int64_t slots, int64_t limit, int64_t *rows,
                       int64_t *ends);
} cpu_routines;

extern const cpu_routines routines_sse2, routines_avx2, routines_avx512;
extern const cpu_routines routines_vfp, routines_neon, routines_sve256, routines_sve512;
