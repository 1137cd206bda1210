/* The scales of split precision: for each row of a factor's tile, the power of two that puts its
 * largest value just below the top of f16's range. The exponent kept is the one that undoes it. */

void choose_exponents_SIDE(uint batch, uint outer)
{
    for (uint i = thread_index(); i < SIDE_TILE; i += GROUP_SIZE) {
        uint scale = min(outer + i, SIDE_EXTENT - 1u) / SIDE_SCALE_RUN % SIDE_SCALES;
        float most = 0.0;
        UNROLL for (uint part = 0u; part < SIDE_SCALE_PARTS; part++)
            most = max(most, load_magnitude_SIDE(batch, part, scale));
        exponents_SIDE[i] = max(int(float_bits(most) >> 23) - 127 - 14, -126);
    }
}
