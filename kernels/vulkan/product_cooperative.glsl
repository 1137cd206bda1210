/* A product on cooperative matrices. A group computes TILE_ROWS x TILE_COLUMNS of the result, and
 * each subgroup FRAGMENT_ROWS x FRAGMENT_COLUMNS fragments of that. The next tiles are
 * prefetched into registers while these are multiplied. */

#define RIGHT_START (PLANES * left_PLANE)

void multiply_tiles(uint left_start, uint right_start)
{
    UNROLL for (uint k = 0u; k < TILE_DEPTH; k += FRAGMENT_K) {
        fragment_right across[PLANES][FRAGMENT_COLUMNS];
        UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
            EACH_COLUMN {
                uint at = right_start + plane * right_PLANE + right_AT(j * FRAGMENT_N, k);
                load_fragment(across[plane][j], at, right_PITCH, right_ALONG_DEPTH != 0);
            }
        }
        UNROLL for (uint plane = 0u; plane < PLANES; plane++) {
            EACH_ROW {
                fragment_left down;
                uint at = left_start + plane * left_PLANE + left_AT(i * FRAGMENT_M, k);
                load_fragment(down, at, left_PITCH, left_ALONG_DEPTH == 0);
                UNROLL for (uint other = 0u; other < PLANES - plane; other++) {
                    EACH_COLUMN
                        sums[i][j] = multiply_fragments(down, across[other][j], sums[i][j]);
                }
            }
        }
    }
}

void fetch_tiles(tile_origin origin, uint turn)
{
    fetch_tile_left(origin.batch, origin.row, origin.k + turn * TILE_DEPTH);
    fetch_tile_right(origin.batch, origin.column, origin.k + turn * TILE_DEPTH);
}

void multiply_steps(tile_origin origin, uvec2 corner, uint first, uint end)
{
    NO_UNROLL for (uint turn = first; turn < end; turn++) {
        share_tile_left(0u);
        share_tile_right(RIGHT_START);
        group_barrier();
        /* Without a branch the loads mingle with the multiplying. That repays fetching the last
         * tiles twice, unless their values are converted on the way. */
        if (CHUNK == 8 ? !KNOWN(STEPS == 1) : turn + 1u < origin.steps)
            fetch_tiles(origin, min(turn + 1u, origin.steps - 1u));
        multiply_tiles(left_AT(corner.x, 0u), RIGHT_START + right_AT(corner.y, 0u));
        group_barrier();
    }
}

void run(CONTEXT)
{
    tile_origin origin = locate_tile(PASS, group_index());
    fetch_tiles(origin, 0u);
#if PLANES == 2
    choose_exponents_left(origin.batch, origin.row);
    choose_exponents_right(origin.batch, origin.column);
    group_barrier();
    load_scales_left();
    load_scales_right();
#endif
    multiply_and_finish(origin);
}
