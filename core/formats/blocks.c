/* Quantising weights in blocks, each with a scale and no zero point. */
#include "base/check.h"
#include "base/float_mode.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/io.h>

typedef struct block_of_values {
    const float *values;
    size_t count;
    float middle; /* of the levels' range, which stands for 0 */
} block_of_values;

static float inverse_of(float scale)
{
    return isnormal(scale) ? 1 / scale : 0;
}

/* From -middle to middle - 1. Truncating rounds here, as nothing is negative. */
static int nearest_level(float scaled, float middle)
{
    float raised = scaled + middle + 0.5f, highest = 2 * middle - 1;
    raised = raised > 0 ? raised : 0;
    return (int)(raised < highest ? raised : highest) - (int)middle;
}

/* The value of the largest magnitude, or NaN if one is not finite. */
static float find_extreme(block_of_values block)
{
    float extreme = 0;
    for (size_t i = 0; i < block.count; i++) {
        if (!isfinite(block.values[i]))
            return NAN;
        extreme = fabsf(block.values[i]) > fabsf(extreme) ? block.values[i] : extreme;
    }
    return extreme;
}

/* The extreme takes the lowest level, as that side has one more. With few levels it pays to try
 * putting it a little inside or outside, and to fit the scale to each rounding by least squares.
 * Errors count by their value's square: a plain fit shrinks the large weights, which harms a model.
 */
static float choose_scale(block_of_values block, int bits)
{
    static const float stretches[] = {1, 0.94f, 1.06f, 0.88f};
    float extreme = find_extreme(block), plain = extreme / -block.middle;
    float best = 1, most_explained = 0, inverse = inverse_of(plain);
    for (size_t trial = 0; bits < 8 && trial < COUNT_OF(stretches); trial++) {
        float products = 0, squares = 0;
        for (size_t i = 0; i < block.count; i++) {
            float scaled = block.values[i] * inverse;
            float level = (float)nearest_level(scaled * stretches[trial], block.middle);
            float weight = scaled * scaled;
            products += weight * scaled * level;
            squares += weight * level * level;
        }
        if (products * products > most_explained * squares) {
            most_explained = products * products / squares;
            best = products / squares;
        }
    }
    return plain * best;
}

static void store_levels(block_of_values block, float scale, int bits, uint8_t *weights)
{
    float inverse = inverse_of(scale);
    for (size_t i = 0; i < block.count; weights++) {
        unsigned byte = 0;
        for (int shift = 0; shift < 8; shift += bits, i++) {
            int level = nearest_level(inverse ? block.values[i] * inverse : 0, block.middle);
            byte |= (unsigned)(level + (int)block.middle) << shift;
        }
        *weights = (uint8_t)byte;
    }
}

tn_status tn_quantize(const void *values, tn_type type, size_t blocks, size_t block_size, int bits,
                      uint8_t *weights, void *scales, tn_type scale_type)
{
    REQUIRE(!blocks || (values && weights && scales), "tn_quantize: an argument is NULL");
    REQUIRE(tn_type_is_float(type) && tn_type_widen(scale_type) == TN_F32,
            "tn_quantize takes floats, and gives scales of f32, f16 or bf16");
    REQUIRE((bits == 2 || bits == 4 || bits == 8) && block_size && block_size % (8 / bits) == 0,
            "tn_quantize gives weights of 2, 4 or 8 bits, in blocks of whole bytes");
    float *widened = calloc(block_size, sizeof *widened);
    TRY_ALLOC(widened);
    USE_DEFAULT_FLOAT_MODE();
    const block_of_values block = {widened, block_size, (float)(1 << (bits - 1))};
    for (size_t i = 0; i < blocks; i++) {
        tn_convert(widened, TN_F32, (const char *)values + i * block_size * tn_type_size(type),
                   type, block_size);
        /* The levels are chosen for the scale as it is stored. */
        void *stored = (char *)scales + i * tn_type_size(scale_type);
        float scale = choose_scale(block, bits);
        tn_convert(stored, scale_type, &scale, TN_F32, 1);
        tn_convert(&scale, TN_F32, stored, scale_type, 1);
        store_levels(block, scale, bits, weights + i * (block_size / (size_t)(8 / bits)));
    }
    free(widened);
    return TN_OK;
}
