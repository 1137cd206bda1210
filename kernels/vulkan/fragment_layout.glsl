/* Finds out how a device holds fragments. Every thread fills a fragment of sums and a left factor
 * with the numbers of its values, through shared memory, and reports the elements that it gets. */

void run(CONTEXT)
{
    float values[LANE_VALUES];
    EACH_VALUE values[value] = float(subgroup_lane() * LANE_VALUES + value);
    fragment_sum sum = sum_fragment_of(values);
    fragment_left left = left_fragment_of(values);
    bool is_spread = sum.length() == LANE_VALUES && left.length() == LANE_VALUES;
    EACH_VALUE {
        store_found(0u, subgroup_lane(), value, is_spread ? int(sum[value]) : -1);
        store_found(1u, subgroup_lane(), value, is_spread ? int(float(left[value])) : -1);
    }
}
