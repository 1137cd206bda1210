/* The table for quantised weights. It also exists for each extension with dot products. */
#include <stdint.h>

typedef uint32_t scalar;
#define SCALAR_BYTES 4
#define SCALAR_IS_FLOAT 0

#include "word_lines.h"
#include "word_panels.h"

static void shift_zeros(const word_format *format, bool are_integers, void *zeros, int64_t count)
{
    const float shift = (float)format->weight_shift;
    for (scalar *some = zeros; count > 0; count -= LANES, some += LANES)
        store(some, (vector)((are_integers ? to_floats(load(some)) : load_floats(some)) + shift));
}

const word_routines JOIN(words_, SET_NAME) = {
    .lanes = LANES,
    .panel_width = PANEL_WIDTH,
    .fields = FIELDS,
    .fields_of_8_bits = FIELDS_OF_8_BITS,
    .has_signed_weights = HAS_SIGNED_WEIGHTS,
    .prepare_floats = prepare_floats,
    .prepare_bytes = prepare_bytes,
    .shift_zeros = shift_zeros,
    .multiply_lines = multiply_lines,
    .unpack = unpack,
    .multiply_panel = multiply_panel,
};
