/* A session's memory does not grow with the number of shapes that it has seen. */
#include "twins.h"

#include <malloc.h>

/* The most that the device held while a new session ran these lengths. */
static uint64_t peak_over(const char *devices, model_fn *model, int64_t first, int64_t last,
                          int64_t step)
{
    twins pair;
    open_twins(&pair, devices, model, 0);
    for (int64_t length = first; length != last + step; length += step)
        assert_ok(run_length(pair.session, length));
    assert_ok(tn_session_wait(pair.session));
    uint64_t peak = tn_device_take_peak_memory(tn_context_device(pair.context, 0));
    close_twins(&pair);
    return peak;
}

/* Its largest tensor is a mask that the application computes. */
static void masked(tn_node ids)
{
    int64_t length = tn_node_shape(ids).sizes[0];
    float *mask = calloc((size_t)(length * length), sizeof *mask);
    tn_node weights = tn_constant(tn_node_graph(ids), TN_F32, TN_SHAPE(length, length), mask);
    free(mask);
    tn_output(tn_matmul(tn_add(weights, tn_cast(ids, TN_F32)), encode(ids)), "y");
}

static void many_lengths_take_little_more_than_the_longest(void **state)
{
    uint64_t longest = peak_over(*state, encoder, 4096, 4096, 1);
    assert_in_range(peak_over(*state, encoder, 64, 4096, 64), longest, longest * 12 / 10);
    assert_in_range(peak_over(*state, encoder, 4096, 64, -64), longest, longest * 12 / 10);
    longest = peak_over(*state, masked, 1024, 1024, 1);
    assert_in_range(peak_over(*state, masked, 16, 1024, 16), longest, longest * 12 / 10);
    assert_in_range(peak_over(*state, masked, 1024, 16, -16), longest, longest * 12 / 10);
}

static void pooled(tn_node ids)
{
    tn_output(tn_sum(tn_slice(encode(tn_slice(ids, 0, 0, 3, 1)), 0, 0, 1, 1)), "y");
}

static void ten_thousand_lengths_take_no_more_than_a_thousand(void **state)
{
    twins pair;
    open_twins(&pair, *state, pooled, 0);
    uint64_t tensors = 0;
    size_t heap = 0;
    for (int seen = 0; seen < 10000; seen++) {
        assert_ok(run_length(pair.session, 10002 - seen));
        if (seen + 1 == 1000) {
            tensors = info_of(pair.session).memory;
            heap = mallinfo2().uordblks;
        }
    }
    assert_int_equal(info_of(pair.session).plans, TN_SESSION_PLAN_LIMIT);
    assert_true(info_of(pair.session).memory <= tensors);
    /* Which freed pieces malloc keeps at hand varies. A leak of 8 bytes a plan would be more. */
    assert_true(mallinfo2().uordblks <= heap + (64 << 10));
    close_twins(&pair);
}

int main(int argc, char **argv)
{
    char *devices = argc > 1 ? argv[1] : "cpu";
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(many_lengths_take_little_more_than_the_longest, devices),
        cmocka_unit_test_prestate(ten_thousand_lengths_take_no_more_than_a_thousand, devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
