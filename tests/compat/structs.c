/* Applications whose structs are shorter or longer than the library's. */
#include "support/files.h"

/* Heap memory that ends where the struct did in release 0.1, so that AddressSanitizer sees any
 * access to a later field. */
#define RELEASED(value, last)                                                                      \
    cut(&(value), offsetof(__typeof__(value), last) + sizeof(__typeof__((value).last)))

static void *copies[16];
static size_t copy_count;

static void *cut(const void *whole, size_t size)
{
    uint32_t *copy = copies[copy_count++] = malloc(size);
    assert_non_null(copy);
    memcpy(copy, whole, size);
    *copy = (uint32_t)size;
    return copy;
}

static int free_copies(void **state)
{
    (void)state;
    while (copy_count)
        free(copies[--copy_count]);
    return 0;
}

static tn_status compile_step(void *set, int64_t rows, int64_t batch_rows, tn_plan **plan)
{
    (void)batch_rows;
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(rows, 1, 1));
    tn_window_options window = tn_square_window(1, 1, 0);
    tn_node y = tn_convolution(x, "c", 1, RELEASED(window, groups), TN_LAYER_NO_BIAS);
    tn_schedule schedule = {.warm_up = 4};
    tn_optimizer sgd = tn_sgd(1);
    sgd.schedule = RELEASED(schedule, factor);
    tn_minimize(tn_sum(y), RELEASED(sgd, lookahead_share));
    tn_plan_options options = {0};
    tn_status status = tn_compile(graph, RELEASED(options, precision), plan);
    tn_graph_free(graph);
    return status;
}

static tn_status fill_with_one(void *set, const tn_batch *batch)
{
    (void)set;
    *(float *)batch->inputs[0] = 1;
    return TN_OK;
}

static void released_options_are_enough_to_train_and_save(void **state)
{
    (void)state;
    tn_context *context;
    tn_open_options opening = {0};
    assert_ok(tn_open_with("cpu", RELEASED(opening, plugin_path), &context));
    tn_parameters *set = tn_parameters_new(context);
    assert_ok(tn_parameters_add(set, "c.weight", TN_ROLE_WEIGHT, TN_F32, TN_SHAPE(1, 1, 1), NULL));
    tn_weight_settings settings = {.rate_scale = 3};
    assert_ok(tn_parameters_set_weight_settings(set, "c.weight", RELEASED(settings, clamp_high)));

    tn_loader_options loading = {
        .samples = 1, .batch_rows = 1, .compile = compile_step, .fill = fill_with_one, .user = set};
    tn_loader *loader;
    tn_plan *plan;
    assert_ok(tn_loader_new(RELEASED(loading, user), &loader));
    assert_ok(tn_loader_next(loader, &plan));
    assert_ok(tn_plan_run(plan));
    tn_checkpoint_options saving = {.loader = loader};
    assert_ok(tn_checkpoint_save(set, "saved", RELEASED(saving, loaded)));

    tn_archive *file = new_archive();
    assert_ok(tn_archive_read_safetensors(file, "saved"));
    assert_true(*(float *)array_data(file, "c.weight", TN_F32, TN_SHAPE(1, 1, 1)) == -0.75F);
    tn_archive_free(file);
    tn_loader_free(loader);
    tn_parameters_free(set);
    tn_close(context);
}

static void a_released_op_runs_on_a_device(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("cpu", 0);
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *x, *y;
    assert_ok(tn_tensor_new(device, TN_F32, TN_SHAPE(1, 2), &x));
    assert_ok(tn_tensor_new(device, TN_F32, TN_SHAPE(1, 2), &y));
    tn_operand row = {.type = TN_F32, .rank = 2, .shape = {1, 2}, .strides = {2, 1}};
    const tn_operand *operands[] = {RELEASED(row, expr)};
    tn_op op = {0, TN_OP_SOFTMAX, 1, 1, .inputs = operands, .outputs = operands};
    assert_ok(tn_device_supports(device, RELEASED(op, data_size)));
    assert_ok(tn_device_run(device, RELEASED(op, data_size), &x, &y));
    float result[2];
    assert_ok(tn_tensor_read(y, 0, result, sizeof result));
    assert_float_equal(result[1], 0.5, 1e-6);
    tn_tensor_free(x);
    tn_tensor_free(y);
    tn_close(context);
}

static void an_answer_stays_within_the_callers_size(void **state)
{
    (void)state;
    tn_archive *archive = new_archive();
    void *data;
    assert_ok(tn_archive_add(archive, "a", TN_I16, TN_SHAPE(3), &data));

    tn_array shorter = {.size = offsetof(tn_array, bytes), .bytes = 99};
    assert_ok(tn_archive_find(archive, "a", &shorter));
    assert_ptr_equal(shorter.data, data);
    assert_int_equal(shorter.size, offsetof(tn_array, bytes));
    assert_int_equal(shorter.bytes, 99);

    struct {
        tn_array array;
        uint64_t later;
    } longer = {{.size = sizeof longer}, 99};
    assert_ok(tn_archive_at(archive, 0, &longer.array));
    assert_int_equal(longer.array.bytes, 6);
    assert_int_equal(longer.array.size, sizeof longer);
    assert_int_equal(longer.later, 99);
    tn_archive_free(archive);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(released_options_are_enough_to_train_and_save, free_copies),
        cmocka_unit_test_teardown(a_released_op_runs_on_a_device, free_copies),
        cmocka_unit_test(an_answer_stays_within_the_callers_size),
    };
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
