/* What attention and its gradient share.
 *
 * A group is the queries that read one head of the keys: those of one sample, head after head. A
 * strip of them meets a block of keys at a time. The scores have a row for each key and a column
 * for each query, so the keys and values are always a product's left factor, which needs no
 * packing, and only the strip is transposed. */
#pragma once

#include "ops/attention.h"
#include "stream.h"

enum {
    KEY_BLOCK = 96,      /* a multiple of every height of the micro-kernel */
    WIDEST_STRIP = 64,   /* a multiple of every panel's width */
    BLOCKS_IN_SLICE = 3, /* at least, as each slice reads the strips again */
    ENOUGH_TASKS = 32,   /* with fewer, the keys are dealt out to slices too */
};

/* The keys or the values. */
typedef struct key_source {
    cpu_matrix matrix; /* keys of all groups by elements */
    uint32_t input;
    int64_t width, pitch;
    const int64_t *row_offsets; /* in the copy of a block */
    size_t copy;                /* of a worker */
} key_source;

/* The start of both ops' states. */
typedef struct attention_state {
    cpu_kernel kernel;
    const typed_routines *typed;
    tn_type type;                  /* of the values in tiles */
    int64_t groups, queries, keys; /* the last two in each group */
    int64_t strip, pitch;          /* of tiles with a column for each query */
    int64_t slices;                /* from the shapes alone, as they order the sums */
    cpu_matrix q, mask;            /* with a column for each query */
    bool has_few_queries; /* for the lanes: strips are then not transposed, nor keys copied */
    key_source k, v;
    const int64_t *counting;          /* 0, 1, 2 and so on */
    size_t scores, mask_copy, limits; /* of a worker */
} attention_state;

static const cpu_walk by_queries = {4, 1, {3, 0, 2, 1}}, by_tokens = {4, 3, {0, 2, 1, 3}};

/* `products` is how many each score takes part in. */
void plan_attention(attention_state *attention, int64_t strip, int64_t pitch, int products);

typedef struct key_range {
    int64_t first, end;
} key_range;

static inline key_range within_block(key_range keys, int64_t block)
{
    return (key_range){larger(keys.first, block * KEY_BLOCK),
                       smaller(keys.end, (block + 1) * KEY_BLOCK)};
}

/* The first block of a slice that holds any of the keys. Its others are `slices` apart. */
static inline int64_t first_block(const attention_state *attention, key_range keys, int64_t slice)
{
    const int64_t block = keys.first < keys.end ? keys.first / KEY_BLOCK : keys.end;
    return slice + round_up(larger(block - slice, 0), attention->slices);
}

typedef struct query_strip {
    int64_t group, first, count; /* `first` counts through all groups */
    int64_t length;              /* of its sample's keys */
    key_range some, all;         /* the keys that some of its queries may see, and all of them */
    tile q;                      /* scaled */
} query_strip;

int64_t length_of(const cpu_job *job, int64_t sample); /* of its keys */

/* Starts the strip at query `first` of a group, with `q` as its memory. */
query_strip open_strip(const cpu_job *job, int64_t group, int64_t first, void *q);

/* Fills a tile with a strip's columns of a matrix, and clears the spare lanes. */
void read_columns(const cpu_job *job, const cpu_matrix *matrix, uint32_t input,
                  const query_strip *strip, tile target);

/* Copies some keys of one block, and their values, to their places in the worker's copy. */
void read_keys(const cpu_job *job, char *memory, int64_t group, key_range keys);

/* Those keys or values where they lie, or else as a copy. */
tile find_keys(const cpu_job *job, char *memory, const key_source *source, int64_t group,
               key_range keys);

/* result = the copied keys or values * right. Or if `transposed`, result += their transpose *
 * right. */
void multiply_keys(const attention_state *attention, char *memory, const key_source *source,
                   key_range keys, bool transposed, tile right, tile result, int64_t queries);

/* Of some copied keys. Hidden ones are -infinity. */
score_tile compute_scores(const cpu_job *job, char *memory, const query_strip *strip,
                          key_range keys);
