/* The GPU kit under a driver without a GPU. Its memory is the host's, its kernels are only noted,
 * and its "library" multiplies matrices. */
#include "support.h"
#include "support/command.h"

#include <stdatomic.h>
#include <tenon/gpu.h>

enum { SCRATCH_BYTES = 100, ROWS = 20, DEPTH = 3, COLUMNS = 4 };

static const tn_host *host;

static struct {
    atomic_int compiled, loaded, kernels_held;
    int calls_held, recordings_offered;
    bool refuses_sums, breaks_sums, breaks_loading, has_matrices;
    char flavour[16];
    char order[16]; /* k for a kernel and c for a call, in upper case after a barrier */
    uint32_t shared_bytes;
    tn_gpu_epilogue epilogue;
} seen;

static tn_status enumerate(uint32_t index, tn_device_info *info)
{
    (void)info;
    return index == 0 ? TN_OK : TN_NOT_FOUND;
}

static tn_status open_device(uint32_t index, const tn_gpu_request *request, tn_gpu_limits *limits,
                             void **device)
{
    (void)index;
    *device = &seen;
    assert_in_range(request->option_count, 0, 1);
    if (request->option_count)
        snprintf(seen.flavour, sizeof seen.flavour, "%s", request->options->value);
    limits->identity = seen.flavour;
    limits->subgroup_size = 32;
    if (seen.has_matrices)
        limits->matrices = (tn_gpu_matrices){TN_GPU_MATRICES_OWN, 16, 16, 16, .is_spread = true};
    return TN_OK;
}

static void close_device(void *device)
{
    (void)device;
    assert_int_equal(seen.kernels_held + seen.calls_held, 0);
}

static tn_status wait_for_nothing(void *device)
{
    (void)device;
    return TN_OK;
}

static tn_status allocate(void *device, uint64_t bytes, void **memory)
{
    (void)device;
    *memory = malloc(bytes);
    return *memory ? TN_OK : TN_OUT_OF_MEMORY;
}

static void free_memory(void *device, void *memory)
{
    (void)device;
    free(memory);
}

static void *pointer_to(tn_gpu_address address)
{
    return (char *)address.memory + address.offset;
}

static tn_status copy(void *device, tn_gpu_address target, tn_gpu_address source, uint64_t bytes)
{
    (void)device;
    memcpy(pointer_to(target), pointer_to(source), bytes);
    return TN_OK;
}

static tn_status upload(void *device, tn_gpu_address target, tn_gpu_host_address source,
                        uint64_t bytes)
{
    return copy(device, target, (tn_gpu_address){source.pointer, 0}, bytes);
}

static tn_status download(void *device, tn_gpu_host_address target, tn_gpu_address source,
                          uint64_t bytes)
{
    return copy(device, (tn_gpu_address){target.pointer, 0}, source, bytes);
}

static void write_kernel(void *device, const tn_gpu_kernel_parts *kernel, FILE *source)
{
    assert_ptr_equal(device, &seen);
    assert_contains(kernel->body, "run(CONTEXT)");
    assert_contains(kernel->call, "run(PASS)");
    for (uint32_t i = 0; i < kernel->shared_count; i++)
        assert_in_range(kernel->shared[i]->offset + kernel->shared[i]->count, 1,
                        kernel->shared_bytes);
    fprintf(source, "%s\nentry %s", kernel->body, kernel->entry);
}

/* A binary is the entry's name. */
static tn_status compile(void *device, tn_gpu_build *build)
{
    (void)device;
    seen.compiled++;
    if (!strstr(build->source, "the prelude") || !strstr(build->source, build->entry))
        return TN_BAD_ARGUMENT;
    if (seen.breaks_sums && strstr(build->entry, "reduce")) {
        snprintf(build->problem, sizeof build->problem, "syntax error");
        return TN_UNSUPPORTED;
    }
    snprintf(build->problem, sizeof build->problem, "fresh"); /* for `load` to tell */
    build->binary = strdup(build->entry);
    build->binary_size = strlen(build->entry) + 1;
    return TN_OK;
}

static tn_status load(void *device, tn_gpu_build *build)
{
    (void)device;
    if (seen.breaks_loading && strcmp(build->problem, "fresh") != 0)
        return TN_BAD_FILE;
    seen.loaded++;
    seen.kernels_held++;
    build->compiled = strdup(build->binary);
    return TN_OK;
}

static void release(void *device, void *compiled)
{
    seen.kernels_held--;
    free_memory(device, compiled);
}

static tn_status prepare_call(void *device, const tn_op *op, tn_gpu_call *call)
{
    (void)device;
    tn_gpu_epilogue epilogue = {.size = sizeof epilogue};
    if (seen.refuses_sums && op->kind == TN_OP_REDUCE)
        return tn_fail(TN_UNSUPPORTED, "no sums");
    if (op->kind != TN_OP_MATMUL || op->inputs[0]->expr ||
        !tn_gpu_match_epilogue(op, -1, &epilogue))
        return TN_NOT_FOUND;
    if (call) {
        seen.epilogue = epilogue;
        seen.calls_held++;
        *call = (tn_gpu_call){call->size, &seen.epilogue, SCRATCH_BYTES, "library"};
    }
    return TN_OK;
}

static void release_call(void *device, void *state)
{
    (void)device;
    seen.calls_held -= state == &seen.epilogue;
}

static float *element(const tn_operand *operand, tn_gpu_address address, int64_t i, int64_t j)
{
    return (float *)pointer_to(address) + operand->offset + i * operand->strides[0] +
           j * operand->strides[1];
}

static float input(const tn_gpu_command *call, int32_t slot, int64_t i, int64_t j)
{
    return slot < 0 ? 0 : *element(call->op->inputs[slot], call->inputs[slot], i, j);
}

static void multiply(const tn_gpu_command *call)
{
    const tn_gpu_epilogue *form = call->state;
    memset(pointer_to(call->scratch), 0xff, SCRATCH_BYTES);
    for (int64_t i = 0; i < ROWS; i++) {
        for (int64_t j = 0; j < COLUMNS; j++) {
            double sum =
                input(call, form->bias, 0, j) + form->beta * input(call, form->addend, i, j);
            for (int64_t k = 0; k < DEPTH; k++)
                sum += form->alpha * input(call, 0, i, k) * input(call, 1, k, j);
            *element(call->op->outputs[form->output], call->outputs[form->output], i, j) =
                form->activation == TN_GPU_ACTIVATION_RELU && sum < 0 ? 0 : (float)sum;
        }
    }
}

static tn_status launch(void *device, const tn_gpu_command *command)
{
    (void)device;
    size_t done = strlen(seen.order);
    assert_true(done + 1 < sizeof seen.order);
    seen.order[done] = (command->op ? "cC" : "kK")[command->barrier];
    seen.shared_bytes += command->shared_bytes;
    if (command->op)
        multiply(command);
    else
        assert_string_equal(command->compiled, command->entry);
    return TN_OK;
}

static tn_status record(void *device, const tn_gpu_command *const *commands, size_t count,
                        void **recording)
{
    (void)device, (void)recording;
    seen.recordings_offered += count > 0 && commands[0]->barrier;
    return TN_UNSUPPORTED;
}

static tn_status replay(void *device, void *recording)
{
    (void)device, (void)recording;
    return tn_fail(TN_BAD_ARGUMENT, "nothing was recorded");
}

static void discard(void *device, void *recording)
{
    assert_ok(replay(device, recording));
}

static const tn_gpu_dialect dialect = {.size = sizeof dialect,
                                       .api_name = "Mock",
                                       .prelude = "the prelude",
                                       .write_kernel = write_kernel,
                                       .fragments = "the fragments"};

static const tn_gpu_driver driver = {
    .size = sizeof driver,
    .flags = TN_GPU_COMPILES_IN_PARALLEL,
    .name = "mock",
    .option_keys = "flavour",
    .enumerate = enumerate,
    .open = open_device,
    .close = close_device,
    .alloc = allocate,
    .free = free_memory,
    .upload = upload,
    .download = download,
    .copy = copy,
    .compile = compile,
    .release = release,
    .launch = launch,
    .wait = wait_for_nothing,
    .load = load,
    .record = record,
    .replay = replay,
    .discard = discard,
    .prepare_call = prepare_call,
    .release_call = release_call,
};

static const tn_plugin *mock_plugin(const tn_host *given)
{
    host = given;
    return tn_gpu_plugin(host, &driver, &dialect);
}

static int register_mock(void **state)
{
    (void)state;
    return tn_plugin_register(mock_plugin, NULL) != TN_OK;
}

static int forget(void **state)
{
    (void)state;
    memset(&seen, 0, sizeof seen);
    return 0;
}

static tn_node product(rig *test)
{
    return tn_matmul(rig_pattern(test, "a", TN_SHAPE(ROWS, DEPTH)),
                     rig_pattern(test, "b", TN_SHAPE(DEPTH, COLUMNS)));
}

static void a_library_computes_a_product_with_its_epilogue(void **state)
{
    (void)state;
    rig test = rig_open("mock", ":cache=off");
    tn_node r = product(&test);
    tn_node sum =
        tn_add(tn_multiply(r, tn_scalar(r, 2)), rig_pattern(&test, "bias", TN_SHAPE(COLUMNS)));
    rig_compile(&test, tn_relu(tn_subtract(sum, rig_pattern(&test, "c", TN_SHAPE(ROWS, COLUMNS)))));
    float *y = rig_run(&test);
    for (int64_t i = 0; i < (int64_t)ROWS * COLUMNS; i++) {
        float expected = pattern(i % COLUMNS) - pattern(i);
        for (int64_t k = 0; k < DEPTH; k++)
            expected += 2 * pattern(i / COLUMNS * DEPTH + k) * pattern(k * COLUMNS + i % COLUMNS);
        assert_true(y[i] == (expected < 0 ? 0 : expected));
    }
    assert_string_equal(seen.order, "C");
    assert_int_equal(count_kernels(test.plan, "library"), 1);
    assert_int_equal(seen.compiled, 0);
    free(y);
    rig_close(&test);
}

/* The driver refuses to record, so its commands reach `launch`. */
static void calls_and_kernels_come_in_order_with_their_barriers(void **state)
{
    (void)state;
    rig test = rig_open("mock", ":cache=off");
    tn_node apart = tn_softmax(rig_pattern(&test, "x", TN_SHAPE(2, 3000)), 1);
    tn_output(tn_softmax(product(&test), 1), "after");
    rig_compile(&test, apart);
    assert_ok(tn_plan_run(test.plan));
    assert_true(strcmp(seen.order, "CkK") == 0 || strcmp(seen.order, "KcK") == 0);
    assert_int_equal(seen.recordings_offered, 1);
    assert_true(seen.shared_bytes > 0);
    rig_close(&test);
}

static uint64_t fallbacks_of_two_kernels(const char *options)
{
    char name[1024];
    snprintf(name, sizeof name, "mock:cache=%s/kept%s", scratch_folder(), options);
    rig test = rig_on(open_or_skip(name, 0));
    tn_node x = rig_pattern(&test, "x", TN_SHAPE(2, 5));
    tn_output(tn_sum(x), "sum");
    rig_compile(&test, tn_softmax(x, 1));
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(test.plan, &info);
    rig_close(&test);
    return info.fallback_ops;
}

static void binaries_are_cached_by_identity(void **state)
{
    (void)state;
    for (int turn = 1; turn <= 2; turn++) {
        assert_int_equal(fallbacks_of_two_kernels(":flavour=mint"), 0);
        assert_int_equal(seen.compiled, 2);
        assert_int_equal(seen.loaded, 2 * turn);
    }
    assert_int_equal(fallbacks_of_two_kernels(":flavour=lime"), 0);
    assert_int_equal(seen.compiled, 4);
    seen.breaks_loading = true;
    assert_int_equal(fallbacks_of_two_kernels(":flavour=lime"), 0);
    assert_int_equal(seen.compiled, 6);
}

static void a_refusal_or_a_compilers_error_moves_only_that_op(void **state)
{
    (void)state;
    seen.refuses_sums = true;
    assert_int_equal(fallbacks_of_two_kernels(""), 1);
    assert_int_equal(seen.compiled, 1);
    seen.refuses_sums = false;
    seen.breaks_sums = true;
    assert_int_equal(fallbacks_of_two_kernels(""), 1);
}

static bool has_half_precision(const char *options)
{
    rig test = rig_open("mock", options);
    uint64_t features = tn_device_get_traits(tn_context_device(test.context, 0))->features;
    rig_close(&test);
    return features & TN_FEATURE_HALF_PRECISION;
}

static void options_reach_the_driver_and_turn_its_matrices_off(void **state)
{
    (void)state;
    seen.has_matrices = true;
    assert_true(has_half_precision(":memory=1G:flavour=mint"));
    assert_string_equal(seen.flavour, "mint");
    assert_false(has_half_precision(":matrices=none"));
    assert_false(has_half_precision(":subgroups=off"));
    tn_context *context;
    assert_fails(tn_open("mock:flavor=mint", &context), TN_BAD_ARGUMENT, " flavour");
}

/* A table that ends before a required slot. The last test, as the kit serves one driver. */
static void a_missing_slot_is_named(void **state)
{
    (void)state;
    tn_gpu_driver shorter = driver;
    shorter.size = offsetof(tn_gpu_driver, wait);
    tn_device_info info = {.size = sizeof info};
    assert_fails(tn_gpu_plugin(host, &shorter, &dialect)->device->enumerate(0, &info), TN_NOT_FOUND,
                 "needs wait");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_library_computes_a_product_with_its_epilogue, forget),
        cmocka_unit_test_setup(calls_and_kernels_come_in_order_with_their_barriers, forget),
        cmocka_unit_test_setup(binaries_are_cached_by_identity, forget),
        cmocka_unit_test_setup(a_refusal_or_a_compilers_error_moves_only_that_op, forget),
        cmocka_unit_test_setup(options_reach_the_driver_and_turn_its_matrices_off, forget),
        cmocka_unit_test(a_missing_slot_is_named),
    };
    return cmocka_run_group_tests(tests, register_mock, NULL);
}
