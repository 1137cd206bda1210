/* A product on cooperative matrices. A group computes TILE_ROWS x TILE_COLUMNS of the result, and each
 * subgroup FRAGMENT_ROWS x FRAGMENT_COLUMNS fragments of that. The next tiles are on their way to
 * registers while these are multiplied.
 *
 * Split precision multiplies three of the four pairs of planes. Matrix units truncate as they add,
 * which biases a long sum, so their sums are moved into ordinary ones at short intervals. */

#define SUBGROUP_ROWS (FRAGMENT_ROWS * FRAGMENT_M)
#define SUBGROUP_COLUMNS (FRAGMENT_COLUMNS * FRAGMENT_N)
#define SUBGROUPS_ACROSS (TILE_COLUMNS / SUBGROUP_COLUMNS)
#define RIGHT_START (PLANES * left_PLANE)
#define STEPS_BETWEEN_MOVES (256 / TILE_DEPTH)
#define EACH_ROW UNROLL for (uint i = 0u; i < FRAGMENT_ROWS; i++)
#define EACH_COLUMN UNROLL for (uint j = 0u; j < FRAGMENT_COLUMNS; j++)

fragment_sum sums[FRAGMENT_ROWS][FRAGMENT_COLUMNS];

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

void fetch_tiles(uint stage, tile_origin origin, uint turn)
{
    fetch_tile_left(stage, origin.batch, origin.row, origin.k + turn * TILE_DEPTH);
    fetch_tile_right(stage, origin.batch, origin.column, origin.k + turn * TILE_DEPTH);
}

/* Adds the steps from `first` to before `end`, which are multiples of STAGES or the last, to zero. */
void multiply_steps(tile_origin origin, uvec2 corner, uint first, uint end)
{
    EACH_ROW EACH_COLUMN sums[i][j] = fragment_sum(0.0);
    NO_UNROLL for (uint turn = first; turn < end; turn += STAGES) {
        UNROLL for (uint stage = 0u; stage < STAGES; stage++) {
            if (STEPS % STAGES != 0 && turn + stage >= STEPS)
                break;
            share_tile_left(stage, 0u);
            share_tile_right(stage, RIGHT_START);
            group_barrier();
            if (turn + stage + STAGES < STEPS)
                fetch_tiles(stage, origin, turn + stage + STAGES);
            multiply_tiles(left_AT(corner.x, 0u), RIGHT_START + right_AT(corner.y, 0u));
            group_barrier();
        }
    }
}

/* Undoes the scales of split precision, in two steps of which neither overflows needlessly. */
vec4 unscale(vec4 quad, uint row, uint column)
{
#if PLANES == 2
    UNROLL for (uint lane = 0u; lane < 4u; lane++) {
        int exponent = exponents_left[row] + exponents_right[column + lane];
        precise float unscaled =
            quad[lane] * power_of_two(exponent >> 1) * power_of_two(exponent - (exponent >> 1));
        quad[lane] = unscaled;
    }
#endif
    return quad;
}

/* Which thread holds which sum is the driver's secret, so a row of fragments at a time goes through
 * shared memory to reach the epilogue. */
#define QUAD_CHUNKS (8 / CHUNK)
#define STRIP_WIDTH (SUBGROUP_COLUMNS / 4)
#define STRIP_PITCH ((STRIP_WIDTH + 1) * QUAD_CHUNKS)
#define STRIP_TURNS ((FRAGMENT_M * STRIP_WIDTH + SUBGROUP_SIZE - 1) / SUBGROUP_SIZE)

void finish_strip(tile_origin origin, uvec2 corner, uint start)
{
    fetched_result loaded[STRIP_TURNS];
    uvec2 places[STRIP_TURNS];
    UNROLL for (uint turn = 0u; turn < STRIP_TURNS; turn++) {
        uint quad = turn * SUBGROUP_SIZE + subgroup_lane();
        places[turn] = uvec2(quad / STRIP_WIDTH, quad % STRIP_WIDTH * 4u);
        uvec2 at = uvec2(origin.row, origin.column) + corner + places[turn];
        loaded[turn] = fetch_quad(PASS, origin.layer, at.x, at.y);
    }
    UNROLL for (uint turn = 0u; turn < STRIP_TURNS; turn++) {
        uvec2 place = places[turn], at = corner + place;
        if (FRAGMENT_M * STRIP_WIDTH % SUBGROUP_SIZE != 0 && place.x >= FRAGMENT_M)
            break;
        vec4 quad = shared_quad(start + place.x * STRIP_PITCH + place.y / 4u * QUAD_CHUNKS);
        finish_quad(PASS, origin.layer, origin.row + at.x, origin.column + at.y, loaded[turn],
                    unscale(quad, at.x, at.y));
    }
}

void run(CONTEXT)
{
    tile_origin origin = locate_tile(group_index());
    uvec2 corner = uvec2(subgroup_index() / SUBGROUPS_ACROSS * SUBGROUP_ROWS,
                         subgroup_index() % SUBGROUPS_ACROSS * SUBGROUP_COLUMNS);
    UNROLL for (uint stage = 0u; stage < min(STAGES, STEPS); stage++)
        fetch_tiles(stage, origin, stage);

#if PLANES == 1
    multiply_steps(origin, corner, 0u, STEPS);
#else
    choose_exponents_left(origin.batch, origin.row);
    choose_exponents_right(origin.batch, origin.column);
    group_barrier();
    load_scales_left();
    load_scales_right();
    fragment_sum totals[FRAGMENT_ROWS][FRAGMENT_COLUMNS];
    EACH_ROW EACH_COLUMN totals[i][j] = fragment_sum(0.0);
    NO_UNROLL for (uint first = 0u; first < STEPS; first += STEPS_BETWEEN_MOVES) {
        multiply_steps(origin, corner, first, min(first + STEPS_BETWEEN_MOVES, STEPS));
        EACH_ROW EACH_COLUMN totals[i][j] = totals[i][j] + sums[i][j];
    }
    EACH_ROW EACH_COLUMN sums[i][j] = totals[i][j];
#endif

    uint start = subgroup_index() * FRAGMENT_M * STRIP_PITCH;
    EACH_ROW {
        EACH_COLUMN store_fragment(sums[i][j], start + j * (FRAGMENT_N / 4 * QUAD_CHUNKS), STRIP_PITCH);
        subgroupBarrier();
        finish_strip(origin, corner + uvec2(i * FRAGMENT_M, 0u), start);
        subgroupBarrier();
    }
}
