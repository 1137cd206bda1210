/* Tensors and single ops on one device, below the graph. */
#include "device/open_sample.h"

static tn_tensor *new_tensor(tn_device *device, tn_type type, tn_shape shape, const void *data)
{
    tn_tensor *tensor;
    assert_ok(tn_tensor_new(device, type, shape, &tensor));
    if (data)
        assert_ok(tn_tensor_write(tensor, 0, data,
                                  (size_t)tn_shape_elements(shape) * tn_type_size(type)));
    return tensor;
}

static void free_all(tn_tensor **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        tn_tensor_free(tensors[i]);
}

/* The sample plugin lacks set_zero and load_from_device, so the core composes them. */
static void bytes_move_between_any_two_devices(void **state)
{
    (void)state;
    tn_context *context = open_list("sample,sample,cpu", 0);
    const float values[] = {1, 2, 3, 4, 5}, zeros[5] = {0};
    for (size_t pair = 0; pair < 9; pair++) {
        tn_tensor *tensors[] = {
            new_tensor(tn_context_device(context, pair / 3), TN_F32, TN_SHAPE(5), values),
            new_tensor(tn_context_device(context, pair % 3), TN_F32, TN_SHAPE(5), NULL)};
        float read[5];
        assert_ok(tn_tensor_copy(tensors[1], tensors[0]));
        assert_ok(tn_tensor_zero(tensors[0]));
        assert_ok(tn_tensor_read(tensors[1], sizeof(float), read, 4 * sizeof(float)));
        assert_memory_equal(read, values + 1, 4 * sizeof(float));
        assert_ok(tn_tensor_read(tensors[0], 0, read, sizeof read));
        assert_memory_equal(read, zeros, sizeof read);
        assert_fails(tn_tensor_read(tensors[0], SIZE_MAX, read, 2), TN_BAD_ARGUMENT, "do not fit");
        free_all(tensors, 2);
    }
    assert_int_equal(counts_of(context, 0)->live_buffers, 0);
    tn_close(context);
}

static void sizes_past_the_limits_are_refused(void **state)
{
    (void)state;
    tn_context *context = open_list("cpu", 0);
    tn_device *cpu = tn_context_device(context, 0);
    tn_tensor *tensor;
    assert_fails(tn_tensor_new(cpu, TN_F32, TN_SHAPE(INT64_MAX, 4), &tensor), TN_BAD_ARGUMENT,
                 "too large");
    assert_fails(tn_tensor_new(cpu, TN_F64, TN_SHAPE(BEYOND_MEMORY), &tensor), TN_OUT_OF_MEMORY,
                 "out of host memory");
    tensor = new_tensor(cpu, TN_F32, TN_SHAPE(0, 3), NULL);
    assert_ok(tn_tensor_read(tensor, 0, NULL, 0));
    tn_tensor_free(tensor);
    tn_close(context);
}

static void an_op_runs_or_says_why_not(void **state)
{
    (void)state;
    tn_context *context = open_list("sample:ops=matmul", 0);
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *tensors[] = {new_tensor(device, TN_F32, TN_SHAPE(1, 2), (float[]){1, 2}),
                            new_tensor(device, TN_F32, TN_SHAPE(2, 2), (float[]){3, 4, 5, 6}),
                            new_tensor(device, TN_F32, TN_SHAPE(1, 2), NULL)};
    tn_op op = {.size = sizeof op, .kind = TN_OP_MATMUL, .input_count = 2, .output_count = 1};
    float product[2];
    assert_ok(tn_device_run(device, &op, tensors, tensors + 2));
    assert_ok(tn_tensor_read(tensors[2], 0, product, sizeof product));
    assert_true(product[0] == 13 && product[1] == 16);

    assert_fails(tn_device_run(device, &op, tensors + 1, tensors), TN_BAD_ARGUMENT,
                 "[2, 2] [1, 2] -> [1, 2]");
    assert_fails(tn_device_run(device, &op, tensors, tensors), TN_BAD_ARGUMENT, "shares memory");
    tn_operand a = {sizeof a, TN_F32, 2, 0, {1, 2}, {2, 1}, 0, 0, NULL};
    tn_operand b = {sizeof b, TN_F32, 2, 0, {2, 2}, {1, 2}, 0, 0, NULL};
    op.inputs = (const tn_operand *[]){&a, &b};
    assert_fails(tn_device_run(device, &op, tensors, tensors + 2), TN_UNSUPPORTED,
                 "does not declare strided inputs");
    b.offset = 1;
    assert_fails(tn_device_run(device, &op, tensors, tensors + 2), TN_BAD_ARGUMENT, "reaches past");
    op = (tn_op){.size = sizeof op, .kind = TN_OP_SOFTMAX, .input_count = 1, .output_count = 1};
    assert_fails(tn_device_run(device, &op, tensors, tensors + 2), TN_UNSUPPORTED,
                 "sample:0 refuses softmax: switched off");
    free_all(tensors, 3);
    tn_close(context);
}

static void malformed_expressions_reach_no_plugin(void **state)
{
    (void)state;
    static const struct {
        tn_instruction middle;
        const char *reason;
    } cases[] = {
        {{.code = TN_CODE_ADD, .type = TN_F32, .b = 1}, "no earlier value"},
        {{.code = TN_CODE_AND, .type = TN_F32}, "do not fit and"},
        {{.code = TN_CODE_NEGATE, .type = TN_F16}, "no value type"},
        {{.code = TN_CODE_LOAD, .type = TN_F32, .immediate.integer = 1}, "no further operand 1"},
        {{.code = TN_CODE_RESULT, .type = TN_F32}, "only an epilogue"},
        {{.code = 200, .type = TN_F32}, "unknown"},
    };
    tn_context *context = open_list("cpu", 0);
    tn_operand vector = {sizeof vector, TN_F32, 1, 0, {3}, {1}, 0, 0, NULL};
    const tn_operand *operands[] = {&vector};
    tn_instruction code[] = {{.code = TN_CODE_LOAD, .type = TN_F32},
                             {.code = TN_CODE_NEGATE, .type = TN_F32},
                             {.code = TN_CODE_STORE, .type = TN_F32, .a = 1}};
    tn_expr expr = {sizeof expr, COUNT_OF(code), code};
    tn_op op = {sizeof op, TN_OP_MAP, 1, 1, operands, operands, .expr = &expr};
    assert_ok(tn_device_supports(tn_context_device(context, 0), &op));
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        code[1] = cases[i].middle;
        assert_fails(tn_device_supports(tn_context_device(context, 0), &op), TN_BAD_ARGUMENT,
                     cases[i].reason);
    }
    tn_close(context);
}

/* A gather on host memory that trusts its indices. */
static tn_status launch_gather(void *device, const tn_launch *launch)
{
    (void)device;
    const float *table = tn_binding_address(launch->inputs[0]);
    const int32_t *indices = tn_binding_address(launch->inputs[1]);
    float *found = tn_binding_address(launch->outputs[0]);
    for (int64_t i = 0; i < launch->op->inputs[1]->shape[0]; i++) {
        assert_in_range(indices[i], 0, launch->op->inputs[0]->shape[1] - 1);
        found[i] = table[indices[i]];
    }
    return TN_OK;
}

static tn_status trusting_gather(void *device, const tn_op *op, tn_kernel *kernel)
{
    (void)device, (void)op;
    if (kernel)
        kernel->launch = launch_gather;
    return TN_OK;
}

static tn_status one_device(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static const tn_plugin *trusting_plugin(const tn_host *host)
{
    static const tn_device_table table = {
        .size = sizeof table, .enumerate = one_device, .open = open_nothing};
    static const tn_op_table ops = {.size = sizeof ops, .gather = trusting_gather};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "trusting", &table, .ops = &ops};
    (void)host;
    return &plugin;
}

static void the_core_checks_indices_for_a_device_that_does_not(void **state)
{
    (void)state;
    assert_ok(tn_plugin_register(trusting_plugin, NULL));
    tn_context *context = open_list("trusting", 0);
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *tensors[] = {new_tensor(device, TN_F32, TN_SHAPE(1, 3, 1), (float[]){7, 8, 9}),
                            new_tensor(device, TN_I32, TN_SHAPE(2), (int32_t[]){2, 3}),
                            new_tensor(device, TN_F32, TN_SHAPE(1, 2, 1), NULL)};
    tn_op op = {.size = sizeof op, .kind = TN_OP_GATHER, .input_count = 2, .output_count = 1};
    assert_ok(tn_device_run(device, &op, tensors, tensors + 2));
    assert_fails(tn_device_synchronize(device), TN_BAD_INDEX, "gather: index 3 is outside 0 to 2");
    assert_ok(tn_device_synchronize(device));

    float found[2];
    assert_ok(tn_tensor_write(tensors[1], sizeof(int32_t), &(int32_t){0}, sizeof(int32_t)));
    assert_ok(tn_device_run(device, &op, tensors, tensors + 2));
    assert_ok(tn_tensor_read(tensors[2], 0, found, sizeof found));
    assert_true(found[0] == 9 && found[1] == 7);
    free_all(tensors, 3);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bytes_move_between_any_two_devices),
        cmocka_unit_test(sizes_past_the_limits_are_refused),
        cmocka_unit_test(an_op_runs_or_says_why_not),
        cmocka_unit_test(malformed_expressions_reach_no_plugin),
        cmocka_unit_test(the_core_checks_indices_for_a_device_that_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
