/* Brings one factor's tile to shared memory as 16-bit values, by way of registers. The tile keeps
 * the direction that it has in memory, as a fragment loads from either.
 *
 * In split precision each row is scaled, and stored as two planes: the leading 11 bits, and the
 * rest. */

#define SIDE_LINE ((SIDE_ALONG_DEPTH != 0 ? TILE_DEPTH : SIDE_TILE) / CHUNK)
#define SIDE_LINES (SIDE_ALONG_DEPTH != 0 ? SIDE_TILE : TILE_DEPTH)
#define SIDE_PITCH (SIDE_LINE + PADDING / CHUNK)
#define SIDE_PLANE (SIDE_LINES * SIDE_PITCH)
#define SIDE_TURNS (SIDE_LINES * SIDE_LINE / GROUP_SIZE)
#define SIDE_AT(outer, k)                                                                          \
    (SIDE_ALONG_DEPTH != 0 ? (outer)*SIDE_PITCH + (k) / CHUNK : (k)*SIDE_PITCH + (outer) / CHUNK)

staged_chunk staged_SIDE[SIDE_TURNS];

/* The outer index and k, inside the tile, of a thread's chunk. */
uvec2 chunk_place_SIDE(uint turn)
{
    uint line = thread_index() / SIDE_LINE;
    /* Two lines of 64 bytes are stored at once. Only lines that are four apart use different banks,
     * so the lines are permuted to pair those. */
    if (SIDE_LINE * CHUNK == 32 && GROUP_SIZE % (8 * SIDE_LINE) == 0)
        line = (line & ~7u) | (line & 1u) << 2 | (line & 6u) >> 1;
    uvec2 place = uvec2(line + turn * GROUP_SIZE / SIDE_LINE,
                        (thread_index() % SIDE_LINE + turn * GROUP_SIZE % SIDE_LINE) * CHUNK);
    return SIDE_ALONG_DEPTH != 0 ? place : place.yx;
}

void fetch_tile_SIDE(uint batch, uint outer, uint k)
{
    UNROLL for (uint turn = 0u; turn < SIDE_TURNS; turn++) {
        uvec2 at = uvec2(outer, k) + chunk_place_SIDE(turn);
#if CHUNK == 8
        if (!KNOWN(SIDE_EXTENT % SIDE_TILE == 0))
            at.x = min(at.x, SIDE_ALONG_DEPTH != 0 ? SIDE_EXTENT - 1u : (SIDE_EXTENT - 1u) & ~7u);
        staged_SIDE[turn] = SIDE_LACKS(at.y) ? uvec4(0) : load8_SIDE(batch, at.x, at.y);
#else
        staged_SIDE[turn] = quad_SIDE(PASS, batch, at.x, at.y, true);
#endif
    }
}

#if PLANES == 2
vec4 scales_SIDE[SIDE_TURNS];

void load_scales_SIDE()
{
    UNROLL for (uint turn = 0u; turn < SIDE_TURNS; turn++) {
        UNROLL for (uint lane = 0u; lane < 4u; lane++) {
            uint outer = chunk_place_SIDE(turn).x + (SIDE_ALONG_DEPTH != 0 ? 0u : lane);
            scales_SIDE[turn][lane] = power_of_two(-exponents_SIDE[outer]);
        }
    }
}
#endif

void share_tile_SIDE(uint start)
{
    UNROLL for (uint turn = 0u; turn < SIDE_TURNS; turn++) {
        uvec2 place = chunk_place_SIDE(turn);
        uint at = start + SIDE_AT(place.x, place.y);
#if CHUNK == 8
        tiles[at] = staged_SIDE[turn];
#elif PLANES == 1
        tiles[at] = pack_quad(staged_SIDE[turn]);
#else
        vec4 scaled = staged_SIDE[turn] * scales_SIDE[turn];
        vec4 leading = uintBitsToFloat(floatBitsToUint(scaled) & 0xffffe000u);
        tiles[at] = pack_quad(leading);
        tiles[at + SIDE_PLANE] = pack_quad(scaled - leading);
#endif
    }
}
