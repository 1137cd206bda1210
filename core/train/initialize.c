/* First values of weights, drawn on the host. An element's value depends only on the seed, the
 * tensor's name and its position, so the order in which layers are built does not matter. */
#include "train/initialize.h"

#include "device/parameters.h"
#include "graph/build.h"
#include "graph/random.h"

#include <math.h>
#include <stdlib.h>

enum { WORDS = 4 }; /* in one block of Philox */

typedef struct sampler {
    tn_distribution distribution;
    double center, spread;
    uint32_t seed;
    uint64_t stream;
} sampler;

/* Philox4x32-10, in place on its counter. */
static void philox(uint32_t words[WORDS], uint32_t key_low, uint32_t key_high)
{
    for (int round = 0; round < 10; round++) {
        uint64_t first = UINT64_C(0xD2511F53) * words[0], second = UINT64_C(0xCD9E8D57) * words[2];
        words[0] = (uint32_t)(second >> 32) ^ words[1] ^ key_low;
        words[1] = (uint32_t)second;
        words[2] = (uint32_t)(first >> 32) ^ words[3] ^ key_high;
        words[3] = (uint32_t)first;
        key_low += 0x9E3779B9;
        key_high += 0xBB67AE85;
    }
}

/* One block of values: uniform between -1 and 1, or standard normal by the Box-Muller transform. */
static void draw_block(const sampler *from, uint64_t block, uint32_t attempt, double values[WORDS])
{
    uint32_t words[WORDS] = {(uint32_t)block, (uint32_t)(block >> 32), (uint32_t)from->stream,
                             (uint32_t)(from->stream >> 32)};
    philox(words, from->seed, attempt);
    for (int i = 0; i < WORDS; i++)
        values[i] = (words[i] + 0.5) * 0x1p-31 - 1;
    for (int i = 0; i < WORDS && from->distribution != TN_UNIFORM; i += 2) {
        double radius = sqrt(-2 * log((values[i] + 1) / 2)), angle = M_PI * values[i + 1];
        values[i] = radius * cos(angle);
        values[i + 1] = radius * sin(angle);
    }
}

static void sample_block(const sampler *from, uint64_t block, double values[WORDS])
{
    draw_block(from, block, 0, values);
    for (int i = 0; i < WORDS; i++) {
        for (uint32_t attempt = 1; from->distribution == TN_TRUNCATED_NORMAL && fabs(values[i]) > 2;
             attempt++) {
            double again[WORDS];
            draw_block(from, block, attempt, again);
            values[i] = again[i];
        }
        values[i] = from->center + from->spread * values[i];
    }
}

static tn_status check_sampler(const sampler *from)
{
    REQUIRE(from->distribution <= TN_TRUNCATED_NORMAL, "%d is no distribution", from->distribution);
    REQUIRE(isfinite(from->center) && isfinite(from->spread) && from->spread >= 0,
            "the center and the spread must be finite, and the spread not negative");
    return TN_OK;
}

/* Gives the values in memory that the caller frees. */
static tn_status sample(tn_parameters *set, const char *name, sampler from, tn_type type,
                        size_t count, char **data)
{
    TN_TRY(check_sampler(&from));
    if (parameters_find(set, SEED_NAME))
        TN_TRY(tn_parameters_read(set, SEED_NAME, &from.seed, sizeof from.seed));
    from.stream = hash_text(name);
    size_t size = tn_type_size(type);
    TRY_ALLOC(*data = malloc((count + WORDS) * size));
    for (size_t at = 0; at < count; at += WORDS) {
        double values[WORDS];
        sample_block(&from, at / WORDS, values);
        tn_convert(*data + at * size, type, values, TN_F64, WORDS);
    }
    return TN_OK;
}

tn_status tn_parameters_initialize(tn_parameters *set, const char *name,
                                   tn_distribution distribution, double center, double spread)
{
    tn_parameter_info info = {.size = sizeof info};
    TN_TRY(tn_parameters_find(set, name, &info));
    USE_DEFAULT_FLOAT_MODE();
    sampler from = {.distribution = distribution, .center = center, .spread = spread};
    char *data = NULL;
    TN_TRY(sample(set, name, from, info.type, (size_t)tn_shape_elements(info.shape), &data));
    tn_status status = tn_parameters_write(set, name, data, info.bytes);
    free(data);
    return status;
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
    sampler from = {.distribution = distribution, .center = center, .spread = spread};
    char *data = NULL;
    if (!parameters_find(graph->set, name))
        OP_TRY(sample(graph->set, name, from, type, (size_t)tn_shape_elements(shape), &data));
    tn_node node = graph_tensor(graph, name, role, type, shape, data);
    free(data);
    return node;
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
