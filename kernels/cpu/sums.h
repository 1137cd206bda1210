/* Stores a block of sums that is in registers, with the commonest epilogues applied on the way. */
#pragma once

#include "vector.h"

enum { PANEL_VECTORS = VECTOR_REGISTERS / 8, PANEL_WIDTH = PANEL_VECTORS * LANES };

#if SCALAR_IS_FLOAT && SCALAR_BYTES == 4
#define IS_F32 true

#else
#define IS_F32 false
#endif

/* Which part of a tile the sums are. Only the last of their vectors may be short. */
typedef struct sums_place {
    int64_t row, rows, column, width;
} sums_place;

INLINE int64_t lanes_in_use(sums_place place, const int index, const int vectors)
{
    return index + 1 < vectors ? LANES : place.width - index * LANES;
}

INLINE void apply_by_column(const bool multiplies, const scalar *terms,
                            vector (*sums)[PANEL_VECTORS], sums_place place, const int rows,
                            const int vectors)
{
    UNROLLED
    for (int i = 0; i < vectors; i++) {
        vector term = load_part(terms + place.column + i * LANES, lanes_in_use(place, i, vectors));
        UNROLLED
        for (int row = 0; row < rows; row++)
            sums[row][i] = multiplies ? sums[row][i] * term : sums[row][i] + term;
    }
}

INLINE void add_to_sums(tile terms, scalar factor, vector (*sums)[PANEL_VECTORS], sums_place place,
                        const int rows, const int vectors)
{
    const scalar *line = row_of(terms, place.row) + place.column;
    UNROLLED
    for (int row = 0; row < rows; row++, line += terms.pitch) {
        if (row >= place.rows)
            break;
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] += factor * load_part(line + i * LANES, lanes_in_use(place, i, vectors));
    }
}

INLINE void multiply_sums(scalar factor, vector (*sums)[PANEL_VECTORS], const int rows,
                          const int vectors)
{
    UNROLLED
    for (int row = 0; row < rows; row++) {
        UNROLLED
        for (int i = 0; i < vectors; i++)
            sums[row][i] *= factor;
    }
}

INLINE void gate_sums(tile gate, vector (*sums)[PANEL_VECTORS], sums_place place, const int rows,
                      const int vectors)
{
    const scalar *line = row_of(gate, place.row) + place.column;
    UNROLLED
    for (int row = 0; row < rows; row++, line += gate.pitch) {
        if (row >= place.rows)
            break;
        UNROLLED
        for (int i = 0; i < vectors; i++) {
            vector gates = load_part(line + i * LANES, lanes_in_use(place, i, vectors));
            sums[row][i] = choose(gates <= 0, (vector){0}, sums[row][i]);
        }
    }
}

INLINE void store_sums(const sums_target *target, vector (*sums)[PANEL_VECTORS], sums_place place,
                       const int rows, const int vectors)
{
    if (IS_F32 && target->scale)
        apply_by_column(true, target->scale, sums, place, rows, vectors);
    if (IS_F32 && target->bias)
        apply_by_column(false, target->bias, sums, place, rows, vectors);
    if (IS_F32 && target->has_decay)
        add_to_sums(target->addend, (scalar)target->decay, sums, place, rows, vectors);
    if (IS_F32 && target->has_factor)
        multiply_sums((scalar)target->factor, sums, rows, vectors);
    if (IS_F32 && target->addend.data)
        add_to_sums(target->addend, 1, sums, place, rows, vectors);
    if (IS_F32 && target->clamps) {
        const vector lowest = splat((scalar)target->lowest);
        const vector highest = splat((scalar)target->highest);
        UNROLLED
        for (int row = 0; row < rows; row++) {
            UNROLLED
            for (int i = 0; i < vectors; i++)
                sums[row][i] = at_most(at_least(sums[row][i], lowest), highest);
        }
    }
    if (IS_F32 && target->gate.data)
        gate_sums(target->gate, sums, place, rows, vectors);
    const int64_t pitch = target->result.pitch;
    scalar *line = row_of(target->result, place.row) + place.column;
    UNROLLED
    for (int row = 0; row < rows; row++, line += pitch) {
        if (row >= place.rows)
            break;
        UNROLLED
        for (int i = 0; i < vectors; i++)
            store_part(line + i * LANES, sums[row][i], lanes_in_use(place, i, vectors));
    }
}
