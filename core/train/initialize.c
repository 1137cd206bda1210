/* First values of weights, drawn on the host when they are first read. An element's value depends
 * only on the seed, the tensor's name and its position, so neither the order in which layers are
 * built nor the number of threads matters. */
#include "train/initialize.h"

#include "device/parameters.h"
#include "graph/build.h"
#include "graph/random.h"

#include <math.h>
#include <string.h>

enum {
    WORDS = 4,   /* in one block of Philox */
    BLOCKS = 64, /* that are drawn together and converted in one call */
};

typedef struct sampler {
    tn_distribution distribution;
    tn_type type;
    double center, spread;
    uint32_t seed;
    uint64_t stream;
} sampler;

/* One block of Philox4x32-10, as values between -1 and 1. */
static inline void draw_uniform(const sampler *from, uint64_t block, uint32_t attempt,
                                double values[WORDS])
{
    uint32_t words[WORDS] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)from->stream,
                             (uint32_t)(from->stream >> 32)};
    uint32_t key_low = from->seed, key_high = attempt;
#pragma GCC unroll 10
    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xD2511F53) * words[0], second = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key_low;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key_high;
        words[3] = (uint32_t)first;
        key_low += 0x9E3779B9;
        key_high += 0xBB67AE85;
    }
    for (int i = 0; i < WORDS; i++)
        values[i] = (words[i] + 0.5) * 0x1p-31 - 1;
}

/* Makes uniform values standard normal, by the Box-Muller transform. */
static void make_normal(double *values, size_t count)
{
    for (size_t i = 0; i < count; i += 2) {
        double radius = sqrt(-2 * log((values[i] + 1) / 2)), angle = M_PI * values[i + 1];
        values[i] = radius * cos(angle);
        values[i + 1] = radius * sin(angle);
    }
}

static void redraw_outliers(const sampler *from, uint64_t first_block, double *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (uint32_t attempt = 1; fabs(values[i]) > 2; attempt++) {
            double again[WORDS];
            draw_uniform(from, first_block + i / WORDS, attempt, again);
            make_normal(again, WORDS);
            values[i] = again[i % WORDS];
        }
}

static void draw_blocks(const sampler *from, uint64_t first, size_t blocks, double *values)
{
    for (size_t i = 0; i < blocks; i++)
        draw_uniform(from, first + i, 0, values + i * WORDS);
    if (from->distribution != TN_UNIFORM)
        make_normal(values, blocks * WORDS);
    if (from->distribution == TN_TRUNCATED_NORMAL)
        redraw_outliers(from, first, values, blocks * WORDS);
    for (size_t i = 0; i < blocks * WORDS; i++)
        values[i] = from->center + from->spread * values[i];
}

static tn_status draw_chunk(void *recipe, uint64_t offset, void *data, size_t bytes)
{
    sampler from;
    memcpy(&from, recipe, sizeof from);
    const size_t size = tn_type_size(from.type);
    for (uint64_t at = offset / size, end = at + bytes / size, count; at < end; at += count) {
        double values[BLOCKS * WORDS];
        size_t skipped = at % WORDS, room = COUNT_OF(values) - skipped;
        count = end - at < room ? end - at : room;
        draw_blocks(&from, at / WORDS, (skipped + count + WORDS - 1) / WORDS, values);
        tn_convert((char *)data + (at * size - offset), from.type, values + skipped, TN_F64, count);
    }
    return TN_OK;
}

static tn_status check_sampler(const sampler *from)
{
    REQUIRE(from->distribution <= TN_TRUNCATED_NORMAL, "%d is no distribution", from->distribution);
    REQUIRE(isfinite(from->center) && isfinite(from->spread) && from->spread >= 0,
            "the center and the spread must be finite, and the spread not negative");
    return TN_OK;
}

/* The seed is the set's as it is now, whenever the values are drawn. */
static tn_status describe_draw(tn_parameters *set, const char *name, sampler from,
                               deferred_contents *contents)
{
    _Static_assert(sizeof from <= sizeof contents->recipe, "a sampler fits a recipe");
    TN_TRY(check_sampler(&from));
    if (parameters_find(set, SEED_NAME))
        TN_TRY(tn_parameters_read(set, SEED_NAME, &from.seed, sizeof from.seed));
    from.stream = hash_text(name);
    contents->make = draw_chunk;
    memcpy(contents->recipe, &from, sizeof from);
    return TN_OK;
}

tn_status tn_parameters_initialize(tn_parameters *set, const char *name,
                                   tn_distribution distribution, double center, double spread)
{
    parameter *tensor = parameters_find(set, name);
    if (!tensor)
        return TN_NOT_FOUND;
    USE_DEFAULT_FLOAT_MODE();
    sampler from = {distribution, parameter_describe(tensor).type, center, .spread = spread};
    deferred_contents contents = {0};
    TN_TRY(describe_draw(set, name, from, &contents));
    parameter_defer(tensor, &contents);
    return TN_OK;
}

tn_node drawn_tensor(tn_graph *graph, const char *name, tn_role role, tn_type type, tn_shape shape,
                     tn_distribution distribution, double center, double spread)
{
    BEGIN_SOURCE(graph, "weight");
    OP_REQUIRE(name && *name, "it needs a name");
    name = scoped_name(graph, name);
    OP_TRY(check_tensor(type, shape));
    OP_REQUIRE(tn_type_is_float(type), "\"%.200s\" must hold floats, not %s", name,
               tn_type_name(type));
    sampler from = {distribution, type, center, .spread = spread};
    deferred_contents contents = {0};
    if (!parameters_find(graph->set, name))
        OP_TRY(describe_draw(graph->set, name, from, &contents));
    OP_TRY(parameters_add_deferred(graph->set, name, role, type, shape, &contents));
    return tn_parameter(graph, name);
}

tn_node tn_weight(tn_graph *graph, const char *name, tn_type type, tn_shape shape,
                  tn_distribution distribution, double center, double spread)
{
    return drawn_tensor(graph, name, TN_ROLE_WEIGHT, type, shape, distribution, center, spread);
}

tn_status tn_parameters_seed(tn_parameters *set, uint32_t seed)
{
    const uint32_t runs = 0;
    TN_TRY(write_state(set, SEED_NAME, TN_I32, TN_SCALAR, &seed));
    return parameters_find(set, COUNTER_NAME)
               ? tn_parameters_write(set, COUNTER_NAME, &runs, sizeof runs)
               : TN_OK;
}

tn_status write_state(tn_parameters *set, const char *name, tn_type type, tn_shape shape,
                      const void *data)
{
    TN_TRY(tn_parameters_add(set, name, TN_ROLE_STATE, type, shape, NULL));
    return tn_parameters_write(set, name, data,
                               (size_t)tn_shape_elements(shape) * tn_type_size(type));
}
