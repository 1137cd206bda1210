/* Copies a factor into the order in which product_packed.glsl's threads hold it: for each k, row
 * and plane of fragments, the eight values of each thread in turn. A group takes a tile through
 * shared memory, where its subgroups load the fragments so that each thread gets its own values. */

#define TILES_ALONG (PACKED_DEPTH * FRAGMENT_K / TILE_DEPTH)
#define TILE_FRAGMENTS (given_TILE / FRAGMENT_M)
#define TILES_ACROSS (PACKED_EXTENT / TILE_FRAGMENTS)
#define FRAGMENTS (TILE_FRAGMENTS * TILE_DEPTH / FRAGMENT_K)
#define SUBGROUPS (GROUP_SIZE / SUBGROUP_SIZE)

void run(CONTEXT)
{
    uint tile = group_index() % (TILES_ALONG * TILES_ACROSS);
    uint batch = group_index() / (TILES_ALONG * TILES_ACROSS);
    uint along = given_ALONG_DEPTH != 0 ? tile % TILES_ALONG : tile / TILES_ACROSS;
    uint across = given_ALONG_DEPTH != 0 ? tile / TILES_ALONG : tile % TILES_ACROSS;
    fetch_tile_given(batch, across * given_TILE, along * TILE_DEPTH);
#if PLANES == 2
    choose_exponents_given(batch, across * given_TILE);
    group_barrier();
    load_scales_given();
#endif
    share_tile_given(0u);
    group_barrier();

    UNROLL for (uint first = 0u; first < FRAGMENTS; first += SUBGROUPS) {
        uint row = (first + subgroup_index()) % TILE_FRAGMENTS;
        uint k = (first + subgroup_index()) / TILE_FRAGMENTS;
        uint layer = batch * PACKED_DEPTH + along * (TILE_DEPTH / FRAGMENT_K) + k;
        UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
#if IS_LEFT
            fragment_left held;
#else
            fragment_right held;
#endif
            uint at = plane * given_PLANE + given_AT(row * FRAGMENT_M, k * FRAGMENT_K);
            load_fragment(held, at, given_PITCH, given_ALONG_DEPTH != IS_LEFT);
            uvec4 words;
            UNROLL for (int i = 0; i < 4; i++)
                words[i] = join_pair(held[2 * i], held[2 * i + 1]);
            /* This order matches NVIDIA's registers. It is right on any device, because
             * product_packed.glsl undoes it. */
            if (IS_LEFT != 0)
                words = words.xzyw;
            uint fragment = layer * PACKED_EXTENT + across * TILE_FRAGMENTS + row;
            uint start = packed_START + (fragment * PLANES + plane) * SUBGROUP_SIZE;
            WRITE(uint4, packed_buffer, start + subgroup_lane(), words);
        }
    }
}
