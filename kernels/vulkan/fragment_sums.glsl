/* The sums of a product on cooperative matrices, from zero to the epilogue.
 *
 * Split precision multiplies three of the four pairs of planes. Matrix units truncate as they add,
 * which biases a long sum, so their sums are moved into ordinary ones at short intervals. */

#define SUBGROUP_ROWS (FRAGMENT_ROWS * FRAGMENT_M)
#define SUBGROUP_COLUMNS (FRAGMENT_COLUMNS * FRAGMENT_N)
#define SUBGROUPS_ACROSS (TILE_COLUMNS / SUBGROUP_COLUMNS)
#define STEPS_BETWEEN_MOVES (256 / TILE_DEPTH)
#define EACH_ROW UNROLL for (uint i = 0u; i < FRAGMENT_ROWS; i++)
#define EACH_COLUMN UNROLL for (uint j = 0u; j < FRAGMENT_COLUMNS; j++)

fragment_sum sums[FRAGMENT_ROWS][FRAGMENT_COLUMNS];

/* Each product kernel defines this. It adds the steps from `first` to before
 * `end`. `corner` is the subgroup's first row and column in the tile. */
void multiply_steps(tile_origin origin, uvec2 corner, uint first, uint end);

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

/* Vulkan does not specify which thread holds which sum, so a row of fragments at a time goes
 * through shared memory to reach the epilogue. */
#define QUAD_CHUNKS (8 / CHUNK)
#define STRIP_WIDTH (SUBGROUP_COLUMNS / 4)
#define STRIP_PITCH ((STRIP_WIDTH + 1) * QUAD_CHUNKS)
#define STRIP_QUADS (FRAGMENT_M * STRIP_WIDTH)
#define QUADS_AT_ONCE (STRIP_QUADS % (4 * SUBGROUP_SIZE) == 0 ? 4 : 1)

uvec2 place_in_strip(uint quad)
{
    return uvec2(quad / STRIP_WIDTH, quad % STRIP_WIDTH * 4u);
}

void finish_quads(tile_origin origin, uvec2 corner, uint start, uint first)
{
    fetched_result loaded[QUADS_AT_ONCE];
    UNROLL for (uint turn = 0u; turn < QUADS_AT_ONCE; turn++) {
        uvec2 at = corner + place_in_strip(first + turn * SUBGROUP_SIZE);
        loaded[turn] = fetch_quad(PASS, origin.layer, origin.row + at.x, origin.column + at.y);
    }
    UNROLL for (uint turn = 0u; turn < QUADS_AT_ONCE; turn++) {
        uvec2 place = place_in_strip(first + turn * SUBGROUP_SIZE), at = corner + place;
        vec4 quad = shared_quad(start + place.x * STRIP_PITCH + place.y / 4u * QUAD_CHUNKS);
        finish_quad(PASS, origin.layer, origin.row + at.x, origin.column + at.y, loaded[turn],
                    unscale(quad, at.x, at.y));
    }
}

void finish_strip(tile_origin origin, uvec2 corner, uint start)
{
    NO_UNROLL for (uint first = 0u; first < STRIP_QUADS; first += QUADS_AT_ONCE * SUBGROUP_SIZE)
        if (STRIP_QUADS % SUBGROUP_SIZE == 0 || first + subgroup_lane() < STRIP_QUADS)
            finish_quads(origin, corner, start, first + subgroup_lane());
}

void multiply_and_finish(tile_origin origin)
{
    uvec2 corner = uvec2(subgroup_index() / SUBGROUPS_ACROSS * SUBGROUP_ROWS,
                         subgroup_index() % SUBGROUPS_ACROSS * SUBGROUP_COLUMNS);
#if PLANES == 1
    EACH_ROW EACH_COLUMN sums[i][j] = fragment_sum(0.0);
    multiply_steps(origin, corner, 0u, origin.steps);
#else
    fragment_sum totals[FRAGMENT_ROWS][FRAGMENT_COLUMNS];
    EACH_ROW EACH_COLUMN totals[i][j] = fragment_sum(0.0);
    NO_UNROLL for (uint first = 0u; first < origin.steps; first += STEPS_BETWEEN_MOVES) {
        EACH_ROW EACH_COLUMN sums[i][j] = fragment_sum(0.0);
        multiply_steps(origin, corner, first, min(first + STEPS_BETWEEN_MOVES, origin.steps));
        EACH_ROW EACH_COLUMN totals[i][j] = totals[i][j] + sums[i][j];
    }
    EACH_ROW EACH_COLUMN sums[i][j] = totals[i][j];
#endif

    uint start = subgroup_index() * FRAGMENT_M * STRIP_PITCH;
    /* With a copy of the epilogue for each row, compilers run out of registers in the main loop. */
    NO_UNROLL for (uint row = 0u; row < FRAGMENT_ROWS; row++) {
        EACH_ROW {
            if (i != row)
                continue;
            EACH_COLUMN
                store_fragment(sums[i][j], start + j * (FRAGMENT_N / 4 * QUAD_CHUNKS), STRIP_PITCH);
        }
        subgroupBarrier();
        finish_strip(origin, corner + uvec2(row * FRAGMENT_M, 0u), start);
        subgroupBarrier();
    }
}
