/* The products of attention.kernel on cooperative matrices.
 *
 * A subgroup owns FRAGMENT_ROWS rows of fragments, keeps its own operands and its sums in
 * registers, and reads the walked tiles from shared memory. The next ones are prefetched into
 * registers meanwhile; with two STAGES one barrier a visit is enough. */

#define FRAGMENTS(side) ((SIZE(side) + FRAGMENT_K - 1u) / FRAGMENT_K)
#define MOST_FRAGMENTS FRAGMENTS(LARGER)
#define FRAGMENT_COLUMNS (TILE_COLUMNS / FRAGMENT_N)
#define EACH_SIDE UNROLL for (uint side = QK; side <= YV; side++)
#define EACH_ROW UNROLL for (uint row = 0u; row < FRAGMENT_ROWS; row++)
#define EACH_COLUMN UNROLL for (uint column = 0u; column < FRAGMENT_COLUMNS; column++)
#define EACH_PART                                                                                  \
    UNROLL for (uint part = 0u; part < MOST_FRAGMENTS; part++) if (part < FRAGMENTS(side))

#define first_row(row) ((subgroup_index() * FRAGMENT_ROWS + (row)) * FRAGMENT_M)
#define held_row(i) (first_row((i) / LANE_ROWS) + lane_row((i) % LANE_ROWS))
#define held_column(j) ((j) / LANE_COLUMNS * FRAGMENT_N + lane_column((j) % LANE_COLUMNS))
#define leads_row() (subgroup_lane() % ROW_LANES == 0u)
#define HELD_OF(row, column, value)                                                                \
    HELD_AT((row)*LANE_ROWS + (value) / LANE_COLUMNS,                                              \
            (column)*LANE_COLUMNS + (value) % LANE_COLUMNS)

/* In chunks. A stage holds the walked tile of QK, then that of YV. */
#define LINE(side) (FRAGMENTS(side) * FRAGMENT_K / CHUNK)
#define PITCH(side) (LINE(side) + PADDING / CHUNK)
#define TILE_AT(side) (stage_start + ((side) == QK ? 0u : TILE_COLUMNS * PITCH(QK)))
#define PART_AT(part) ((part) * (FRAGMENT_K / CHUNK))
#define WALKED_AT(side, column, part)                                                              \
    (TILE_AT(side) + (column)*FRAGMENT_N * PITCH(side) + PART_AT(part))
#define STAGE_CHUNKS (TILE_COLUMNS * (PITCH(QK) + PITCH(YV)))
#define TILE_CHUNKS(side) (TILE_COLUMNS * LINE(side))
#define PLACE_OF(side, index) ((index) / LINE(side) * PITCH(side) + (index) % LINE(side))
#define MOST_TURNS ((TILE_CHUNKS(LARGER) + GROUP_SIZE - 1u) / GROUP_SIZE)
#define TURN_CHUNK (turn * GROUP_SIZE + thread_index())
#define EACH_TURN                                                                                  \
    UNROLL for (uint turn = 0u; turn < MOST_TURNS; turn++)                                         \
        if ((turn + 1u) * GROUP_SIZE <= TILE_CHUNKS(side) || TURN_CHUNK < TILE_CHUNKS(side))

/* Not every compiler takes cooperative matrices inside a struct, so the state is global. */
STRUCT(engine) {
    int unused;
};
fragment_left owned[2][FRAGMENT_ROWS][MOST_FRAGMENTS];
fragment_sum sums[2][FRAGMENT_ROWS][MOST_FRAGMENTS];
uvec4 staged[2][MOST_TURNS];
uint stage_start;

uvec4 token_chunk(bool is_own, uint side, token_tile tile, uint index)
{
    uint offset = index / LINE(side), at = index % LINE(side) * CHUNK;
#if HAS_OCTETS
    uint token = tile.first + offset;
    if (IS_PADDING(side, tile, token, at))
        return uvec4(0);
    return LOAD(load8, is_own, side, tile, token, at);
#else
    return uvec4(pack_quad(token_quad(PASS, is_own, side, tile, offset, at)),
                 pack_quad(token_quad(PASS, is_own, side, tile, offset, at + 4u)));
#endif
}

void fetch_tiles(token_tile walked)
{
    EACH_SIDE EACH_TURN staged[side][turn] = token_chunk(false, side, walked, TURN_CHUNK);
}

/* Each subgroup brings its own rows through shared memory, a row of fragments at a time. */
void load_owned(uint side, token_tile own)
{
    uint start = subgroup_index() * FRAGMENT_M * PITCH(LARGER);
    EACH_ROW {
        UNROLL for (uint first = 0u; first < FRAGMENT_M * LINE(LARGER); first += SUBGROUP_SIZE) {
            uint index = first + subgroup_lane();
            if (index < FRAGMENT_M * LINE(side))
                tiles[start + PLACE_OF(side, index)] =
                    token_chunk(true, side, own, first_row(row) * LINE(side) + index);
        }
        subgroupBarrier();
        EACH_PART
            load_fragment(owned[side][row][part], start + PART_AT(part), PITCH(side), false);
        subgroupBarrier();
    }
}

void score_side(uint side, inout float scores[HELD])
{
    EACH_COLUMN {
        fragment_sum products[FRAGMENT_ROWS];
        EACH_ROW products[row] = fragment_sum(0.0);
        EACH_PART {
            fragment_right across;
            load_fragment(across, WALKED_AT(side, column, part), PITCH(side), true);
            EACH_ROW
                products[row] = multiply_fragments(owned[side][row][part], across, products[row]);
        }
        EACH_ROW {
            float values[LANE_VALUES];
            open_fragment(products[row], values);
            EACH_VALUE scores[HELD_OF(row, column, value)] = values[value];
        }
    }
}

/* ---- What attention.kernel calls ------------------------------------------------------------ */

void start_walk(CONTEXT, inout engine state, token_tile own, token_tile walked)
{
    fetch_tiles(walked);
    load_owned(QK, own);
    if (IS_SCORED(YV))
        load_owned(YV, own);
    EACH_SIDE EACH_ROW EACH_PART sums[side][row][part] = fragment_sum(0.0);
    stage_start = 0u;
    group_barrier();
}

void score_tile(CONTEXT, inout engine state, inout float scores[HELD], inout float slopes[HELD],
                token_tile own, token_tile walked, token_tile next, bool has_next)
{
    if (STAGES == 1)
        group_barrier();
    else
        stage_start = STAGE_CHUNKS - stage_start;
    EACH_SIDE EACH_TURN tiles[TILE_AT(side) + PLACE_OF(side, TURN_CHUNK)] = staged[side][turn];
    group_barrier();
    if (has_next)
        fetch_tiles(next);
    score_side(QK, scores);
    if (IS_SCORED(YV))
        score_side(YV, slopes);
}

void sum_side(CONTEXT, inout engine state, uint side, inout float weights[HELD], token_tile own,
              token_tile walked, token_tile next, bool has_next)
{
    EACH_COLUMN {
        fragment_left down[FRAGMENT_ROWS];
        EACH_ROW {
            float values[LANE_VALUES];
            EACH_VALUE values[value] = weights[HELD_OF(row, column, value)];
            down[row] = left_fragment_of(values);
        }
        EACH_PART {
            fragment_right across;
            load_fragment(across, WALKED_AT(side, column, part), PITCH(side), false);
            EACH_ROW sums[side][row][part] =
                multiply_fragments(down[row], across, sums[side][row][part]);
        }
    }
}

void combine_rows(CONTEXT, inout float values[HELD_ROWS], bool adds)
{
    UNROLL for (uint distance = 1u; distance < ROW_LANES; distance *= 2u) {
        EACH_HELD_ROW {
            float other = subgroup_xor(values[i], distance);
            values[i] = adds ? values[i] + other : max(values[i], other);
        }
    }
}

void scale_sums(CONTEXT, inout engine state, uint side, inout float factors[HELD_ROWS])
{
    EACH_ROW {
        float values[LANE_VALUES];
        EACH_VALUE values[value] = factors[row * LANE_ROWS + value / LANE_COLUMNS];
        fragment_sum scales = sum_fragment_of(values);
        EACH_PART sums[side][row][part] = multiply_elements(sums[side][row][part], scales);
    }
}

void store_sums(CONTEXT, inout engine state, uint side, token_tile own)
{
    /* The passages may lie over tiles that another subgroup still reads. */
    group_barrier();
    EACH_ROW EACH_PART {
        pass_fragment(sums[side][row][part]);
        UNROLL for (uint first = 0u; first < FRAGMENT_M * FRAGMENT_N / 4u; first += SUBGROUP_SIZE) {
            uint quad = first + subgroup_lane();
            uint down = quad / (FRAGMENT_N / 4u), across = quad % (FRAGMENT_N / 4u) * 4u;
            if (down < FRAGMENT_M)
                store_quad(PASS, side, own, first_row(row) + down, part * FRAGMENT_N + across,
                           shared_quad(PASSAGE_AT(down, across)));
        }
    }
}
