/* Each way of computing attention and its gradient agrees with the reference plugin. The options
 * make a device small enough for the tilings and splits that `tenon check` seldom reaches. */
#include "support.h"
#include "support/close.h"

typedef struct attention_case {
    const char *name, *device, *options;
    const char *kernel; /* part of the name of a variant that must run */
    tn_shape q, k;
    tn_type type;
    bool has_gradient;
} attention_case;

static tn_node operand(rig *test, const attention_case *tried, const char *name, tn_shape shape)
{
    size_t count = (size_t)tn_shape_elements(shape);
    float *values = rough_values(count, (uint8_t)name[0]);
    tn_node node = rig_tensor(test, name, TN_F32, shape, values);
    free(values);
    return tn_cast(tn_add(node, node), tried->type);
}

/* The result and the gradients one after another, for free(). */
static float *compute(rig *test, const attention_case *tried, size_t *count)
{
    tn_node inputs[3], parts[4];
    for (int i = 0; i < 3; i++)
        inputs[i] = operand(test, tried, (const char[]){"qkv"[i], 0}, i ? tried->k : tried->q);
    tn_attention_options options = {sizeof options,
                                    .flags = TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END};
    parts[0] = tn_attention(inputs[0], inputs[1], inputs[2], NULL, &options);
    tn_gradients(tn_multiply(parts[0], operand(test, tried, "dy", tried->q)), inputs, 3, parts + 1);
    for (int i = 0; i < 4; i++)
        parts[i] = tn_reshape(parts[i], TN_SHAPE(-1));
    tn_node all = tn_cast(tn_concat(parts, tried->has_gradient ? 4 : 1, 0), TN_F32);
    *count = (size_t)tn_shape_elements(tn_node_shape(all));
    rig_compile(test, all);
    return rig_run(test);
}

static void agrees_with_the_reference(void **state)
{
    const attention_case *tried = *state;
    rig test = rig_open(tried->device, tried->options);
    if (strstr(tried->kernel, "cooperative"))
        rig_need_matrices(&test, TN_FEATURE_HALF_PRECISION);
    rig oracle = rig_open("reference", "");
    size_t count;
    float *actual = compute(&test, tried, &count), *expected = compute(&oracle, tried, &count);
    assert_true(count_kernels(test.plan, tried->kernel) > 0);
    assert_close(actual, expected, count, tried->type == TN_F16 ? 2e-3 : 1e-5);
    free(actual);
    free(expected);
    rig_close(&test);
    rig_close(&oracle);
}

int main(void)
{
    const tn_shape tokens = {3, {2, 150, 24}}, shared = {3, {1, 150, 24}}, wide = {3, {1, 70, 256}};
    const tn_shape few = {3, {2, 2, 16}}, many = {3, {1, 700, 16}};
    attention_case cases[] = {
        {"shared keys", "vulkan", ":compute_units=1", "a thread, 1 splits", tokens, shared, TN_F32,
         true},
        {"without subgroups", "vulkan", ":subgroups=off:group_size=16", "4x16", tokens, tokens,
         TN_F32, false},
        {"the largest head in 16 KiB", "opencl", ":shared_memory=16K", "a thread", wide, wide,
         TN_F32, true},
        {"few queries", "vulkan", ":compute_units=3", "a thread, 3 splits", few, many, TN_F32,
         false},
        {"f16", "vulkan", ":compute_units=1", "cooperative", tokens, shared, TN_F16, true},
        {"few queries in f16", "vulkan", ":compute_units=3", "cooperative", few, many, TN_F16,
         false},
    };
    struct CMUnitTest tests[COUNT_OF(cases)];
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        tests[i] = (struct CMUnitTest){.name = cases[i].name,
                                       .test_func = agrees_with_the_reference,
                                       .initial_state = &cases[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
