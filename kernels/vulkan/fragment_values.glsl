/* Between a fragment and ordinary values whose rows and columns the kernel knows.
 *
 * ROW_LANES neighbouring threads share a row, and take two neighbouring columns in turn. Vulkan
 * does not say which thread holds which element of a fragment, so in general the values pass
 * through shared memory. Where fragment_layout.glsl has found that a device holds them in just this
 * way, SUM_ORDER and LEFT_ORDER give each value's element, a hexadecimal digit each, and they stay
 * in registers. */

#define LANE_ROWS (FRAGMENT_M * ROW_LANES / SUBGROUP_SIZE)
#define LANE_COLUMNS (FRAGMENT_N / ROW_LANES)
#define LANE_VALUES (LANE_ROWS * LANE_COLUMNS)
#define EACH_VALUE UNROLL for (uint value = 0u; value < LANE_VALUES; value++)
#define lane_row(i) ((i) * (SUBGROUP_SIZE / ROW_LANES) + subgroup_lane() / ROW_LANES)
#define lane_column(j) (((j) / 2u * ROW_LANES + subgroup_lane() % ROW_LANES) * 2u + (j) % 2u)
#define VALUE_ROW lane_row(value / LANE_COLUMNS)
#define VALUE_COLUMN lane_column(value % LANE_COLUMNS)
#define ELEMENT_OF(order) int(order >> 4u * value & 15u)

/* A subgroup's passage is the shared memory for one fragment of f32. */
#define PASSAGE_PITCH (FRAGMENT_N / 4u + 1u)
#define PASSAGE (PASSAGES_START + subgroup_index() * FRAGMENT_M * PASSAGE_PITCH)
#define PASSAGE_AT(row, word) (PASSAGE + (row)*PASSAGE_PITCH + (word) / 4u)
#define PASSAGE_WORD(row, word) tiles[PASSAGE_AT(row, word)][(word) % 4u]

void pass_fragment(fragment_sum sum)
{
    subgroupBarrier();
    store_fragment(sum, PASSAGE, PASSAGE_PITCH);
    subgroupBarrier();
}

void open_fragment(fragment_sum sum, out float values[LANE_VALUES])
{
#ifdef SUM_ORDER
    EACH_VALUE values[value] = sum[ELEMENT_OF(SUM_ORDER)];
#else
    pass_fragment(sum);
    EACH_VALUE values[value] = bits_float(PASSAGE_WORD(VALUE_ROW, VALUE_COLUMN));
#endif
}

fragment_sum sum_fragment_of(float values[LANE_VALUES])
{
    fragment_sum sum = fragment_sum(0.0);
#ifdef SUM_ORDER
    EACH_VALUE sum[ELEMENT_OF(SUM_ORDER)] = values[value];
#else
    subgroupBarrier();
    EACH_VALUE PASSAGE_WORD(VALUE_ROW, VALUE_COLUMN) = float_bits(values[value]);
    subgroupBarrier();
    load_fragment(sum, PASSAGE, PASSAGE_PITCH, false);
#endif
    return sum;
}

fragment_sum multiply_elements(fragment_sum a, fragment_sum b)
{
#if NV_MATRICES
    UNROLL for (int element = 0; element < a.length(); element++)
        a[element] *= b[element];
#else
    a = a * b;
#endif
    return a;
}

fragment_left left_fragment_of(float values[LANE_VALUES])
{
    fragment_left left = fragment_left(factor_type(0.0));
#ifdef LEFT_ORDER
    EACH_VALUE left[ELEMENT_OF(LEFT_ORDER)] = factor_type(values[value]);
#else
    subgroupBarrier();
    UNROLL for (uint value = 0u; value < LANE_VALUES; value += 2u)
        PASSAGE_WORD(VALUE_ROW, VALUE_COLUMN / 2u) = join_pair(values[value], values[value + 1u]);
    subgroupBarrier();
    load_fragment(left, PASSAGE, PASSAGE_PITCH, false);
#endif
    return left;
}
