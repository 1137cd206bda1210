/* A large product on cooperative matrices, from factors that pack_fragments.glsl has laid out.
 *
 * Every thread reads its share of a fragment as one vector, a whole step before it is needed.
 * Subgroups share their factors through the cache instead of shared memory, whose stores would
 * leave the matrix units idle half of the time. */

#define LAYERS (TILE_DEPTH / FRAGMENT_K) /* of fragments, in one step */

uvec4 staged_left[LAYERS][FRAGMENT_ROWS * PLANES], staged_right[LAYERS][FRAGMENT_COLUMNS * PLANES];
uint next_left, next_right;

#define UNPACK(fragment, words)                                                                    \
    UNROLL for (int word = 0; word < 4; word++) {                                                  \
        fragment[2 * word] = part_pair(words[word]).x;                                             \
        fragment[2 * word + 1] = part_pair(words[word]).y;                                         \
    }

void fetch_layer(uint layer)
{
    UNROLL for (uint i = 0u; i < FRAGMENT_COLUMNS * PLANES; i++)
        staged_right[layer][i] = READ(uint4, right_buffer, next_right + i * SUBGROUP_SIZE);
    UNROLL for (uint i = 0u; i < FRAGMENT_ROWS * PLANES; i++)
        staged_left[layer][i] = READ(uint4, left_buffer, next_left + i * SUBGROUP_SIZE);
    next_left += left_PACKED_EXTENT * PLANES * SUBGROUP_SIZE;
    next_right += right_PACKED_EXTENT * PLANES * SUBGROUP_SIZE;
}

void multiply_layer(uint layer)
{
    fragment_left down[FRAGMENT_ROWS * PLANES];
    fragment_right across[FRAGMENT_COLUMNS * PLANES];
    UNROLL for (uint i = 0u; i < FRAGMENT_ROWS * PLANES; i++) {
        down[i] = fragment_left(factor_type(0.0));
        UNPACK(down[i], staged_left[layer][i].xzyw);
    }
    UNROLL for (uint j = 0u; j < FRAGMENT_COLUMNS * PLANES; j++) {
        across[j] = fragment_right(factor_type(0.0));
        UNPACK(across[j], staged_right[layer][j]);
    }
    UNROLL for (uint pair = 0u; pair < 2u * PLANES - 1u; pair++) {
        EACH_ROW EACH_COLUMN sums[i][j] = multiply_fragments(
            down[i * PLANES + pair / 2u], across[j * PLANES + pair % 2u], sums[i][j]);
    }
}

void multiply_steps(tile_origin origin, uvec2 corner, uint first, uint end)
{
    NO_UNROLL for (uint turn = first; turn < end; turn++) {
        UNROLL for (uint layer = 0u; layer < LAYERS; layer++) {
            multiply_layer(layer);
            /* The branch also keeps the compiler from loading early into further registers. */
            if (turn + 1u < STEPS)
                fetch_layer(layer);
        }
    }
}

void run(CONTEXT)
{
    tile_origin origin = locate_tile(PASS, group_index());
    uint first = origin.batch * PACKED_DEPTH + origin.k / FRAGMENT_K;
    uint row = origin.row / FRAGMENT_M + subgroup_index() / SUBGROUPS_ACROSS * FRAGMENT_ROWS;
    uint column =
        origin.column / FRAGMENT_N + subgroup_index() % SUBGROUPS_ACROSS * FRAGMENT_COLUMNS;
    next_left = left_START + subgroup_lane() +
                (first * left_PACKED_EXTENT + row) * PLANES * SUBGROUP_SIZE;
    next_right = right_START + subgroup_lane() +
                 (first * right_PACKED_EXTENT + column) * PLANES * SUBGROUP_SIZE;
    UNROLL for (uint layer = 0u; layer < LAYERS; layer++)
        fetch_layer(layer);
#if PLANES == 2
    choose_exponents_left(origin.batch, origin.row);
    choose_exponents_right(origin.batch, origin.column);
    group_barrier();
#endif
    multiply_and_finish(origin);
}
