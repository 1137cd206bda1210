/* How the OpenCL plugin uses its driver, and how it takes the driver's failures. */
#include "intercept.h"
#include "support.h"

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <CL/cl_ext.h>
#include <math.h>
#include <stdio.h>

static struct {
    int programs, launches, flushes, fills;
    bool breaks_sum, is_lost, is_full, is_newer, is_rocm, divides_as_amd;
    cl_device_type type;      /* 0 for the driver's own answer */
    size_t kernel_group_size; /* 0 for the driver's own answer */
} driver;

/* As AMD's GPUs before RDNA 2 do under Vulkan: by the reciprocal, and with an fma that rounds
 * twice. */
static cl_program divide_as_amd(cl_context context, cl_uint count, const char **texts,
                                cl_int *error)
{
    static const char quotient[] = "quotient = a / b";
    char *source;
    size_t length;
    FILE *stream = open_memstream(&source, &length);
    const char *division = strstr(texts[0], quotient);
    if (!stream || !division)
        abort();
    fprintf(stream,
            "#pragma OPENCL FP_CONTRACT OFF\n#undef fma\n#define fma(a, b, c) ((a) * (b) + (c))\n"
            "#define FMA_MAY_ROUND_TWICE\n%.*squotient = a * (1.0f / b)%s",
            (int)(division - texts[0]), texts[0], division + strlen(quotient));
    for (cl_uint i = 1; i < count; i++)
        fputs(texts[i], stream);
    fclose(stream);
    cl_program program =
        REAL_OPENCL(clCreateProgramWithSource)(context, 1, (const char **)&source, NULL, error);
    free(source);
    return program;
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts,
                                     const size_t *lengths, cl_int *error)
{
    driver.programs++;
    if (driver.divides_as_amd)
        return divide_as_amd(context, count, texts, error);
    for (cl_uint i = 0; driver.breaks_sum && i < count; i++) {
        if (strstr(texts[i], " reduce_rows_")) {
            *error = CL_INVALID_VALUE;
            return NULL;
        }
    }
    return REAL_OPENCL(clCreateProgramWithSource)(context, count, texts, lengths, error);
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info property, size_t size, void *value,
                       size_t *written)
{
    if (driver.is_rocm && property == CL_DEVICE_TOPOLOGY_AMD) {
        memcpy(value, (uint8_t[24]){1, [21] = 0xc3, 2, 1}, size);
        return CL_SUCCESS;
    }
    cl_int error = REAL_OPENCL(clGetDeviceInfo)(device, property, size, value, written);
    if (driver.is_rocm && property == CL_DEVICE_EXTENSIONS && value)
        snprintf(value, size, "cl_amd_device_attribute_query");
    if (driver.type && property == CL_DEVICE_TYPE)
        memcpy(value, &driver.type, sizeof driver.type);
    if (driver.is_newer && property == CL_DRIVER_VERSION && value)
        ++*(char *)value;
    return error;
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id device,
                                cl_kernel_work_group_info property, size_t size, void *value,
                                size_t *written)
{
    if (property != CL_KERNEL_WORK_GROUP_SIZE || !driver.kernel_group_size)
        return REAL_OPENCL(clGetKernelWorkGroupInfo)(kernel, device, property, size, value,
                                                     written);
    memcpy(value, &driver.kernel_group_size, sizeof driver.kernel_group_size);
    return CL_SUCCESS;
}

cl_int clGetEventInfo(cl_event event, cl_event_info property, size_t size, void *value,
                      size_t *written)
{
    if (property != CL_EVENT_COMMAND_EXECUTION_STATUS || !driver.is_lost)
        return REAL_OPENCL(clGetEventInfo)(event, property, size, value, written);
    memcpy(value, &(cl_int){CL_OUT_OF_RESOURCES}, sizeof(cl_int));
    return CL_SUCCESS;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel kernel, cl_uint rank,
                              const size_t *offset, const size_t *threads, const size_t *group,
                              cl_uint wait_count, const cl_event *waits, cl_event *event)
{
    driver.launches++;
    return REAL_OPENCL(clEnqueueNDRangeKernel)(queue, kernel, rank, offset, threads, group,
                                               wait_count, waits, event);
}

cl_int clFlush(cl_command_queue queue)
{
    driver.flushes++;
    return REAL_OPENCL(clFlush)(queue);
}

/* A driver may find that it has no memory only when a new buffer is first used. */
cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern,
                           size_t pattern_size, size_t offset, size_t size, cl_uint wait_count,
                           const cl_event *waits, cl_event *event)
{
    driver.fills++;
    return driver.is_full
               ? CL_OUT_OF_RESOURCES
               : REAL_OPENCL(clEnqueueFillBuffer)(queue, buffer, pattern, pattern_size, offset,
                                                  size, wait_count, waits, event);
}

static int mend_driver(void **state)
{
    (void)state;
    memset(&driver, 0, sizeof driver);
    return 0;
}

/* Runs two kernels, a softmax and a sum, and counts those that left the device. */
static uint64_t fallbacks_of_two_kernels(void)
{
    rig test = rig_on(open_or_skip("opencl:cache=off", 0));
    tn_node x = tn_input(test.graph, "x", TN_F32, TN_SHAPE(1, 2));
    tn_output(tn_softmax(x, 1), "p");
    rig_compile(&test, tn_sum(x));
    float p[2], sum;
    assert_ok(tn_plan_set(test.plan, "x", (float[]){3, 3}, sizeof p));
    assert_ok(tn_plan_run(test.plan));
    assert_ok(tn_plan_get(test.plan, "p", p, sizeof p));
    assert_ok(tn_plan_get(test.plan, "y", &sum, sizeof sum));
    assert_true(fabs(p[1] - 0.5) < 1e-6);
    assert_true(sum == 6);
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(test.plan, &info);
    rig_close(&test);
    return info.fallback_ops;
}

static void a_plan_is_one_program(void **state)
{
    (void)state;
    assert_int_equal(fallbacks_of_two_kernels(), 0);
    assert_int_equal(driver.programs, 1);
}

static void only_the_kernel_that_does_not_build_is_refused(void **state)
{
    (void)state;
    driver.breaks_sum = true;
    assert_int_equal(fallbacks_of_two_kernels(), 1);
}

static void a_kernel_keeps_to_its_own_group_limit(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("opencl", 0);
    bool is_nvidia = strstr(tn_device_get_info(tn_context_device(context, 0))->name, "NVIDIA");
    tn_close(context);
    driver.kernel_group_size = 2;
    assert_int_equal(fallbacks_of_two_kernels(), is_nvidia ? 0 : 2);
}

static void a_long_dispatch_is_cut_into_pieces(void **state)
{
    (void)state;
    enum { COUNT = 1 << 20 };
    rig test = rig_open("opencl", ":submit_work=128K");
    rig_compile(&test, tn_negate(rig_pattern(&test, "x", TN_SHAPE(COUNT))));
    float *y = rig_run(&test);
    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += y[i] != -pattern(i);
    assert_int_equal(wrong, 0);
    assert_true(driver.launches >= 8 && driver.flushes >= 8);
    free(y);
    rig_close(&test);
}

static void another_driver_reads_none_of_the_cache(void **state)
{
    (void)state;
    for (int run = 0; run < 2; run++)
        assert_computes_with_cache("opencl", "kept");
    assert_int_equal(driver.programs, 1);
    driver.is_newer = true;
    assert_computes_with_cache("opencl", "kept");
    assert_int_equal(driver.programs, 2);
}

static void empty_tensors_never_reach_the_driver(void **state)
{
    (void)state;
    rig test = rig_open("opencl", "");
    driver.fills = 0; /* one for each buffer */
    assert_computes_nothing(&test);
    assert_int_equal(driver.fills + driver.programs + driver.launches, 0);
    rig_close(&test);
}

static void ten_thousand_tensors_work(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("opencl", 0);
    assert_holds_ten_thousand_tensors(tn_context_device(context, 0));
    tn_close(context);
}

static void the_driver_runs_out_of_memory(void **state)
{
    (void)state;
    rig test = rig_open("opencl", "");
    tn_tensor *tensor;
    driver.is_full = true;
    assert_fails(
        tn_tensor_new(tn_context_device(test.context, 0), TN_U8, TN_SHAPE(1 << 20), &tensor),
        TN_OUT_OF_MEMORY, "clEnqueueFillBuffer");
    driver.is_full = false;
    assert_computes(&test);
    rig_close(&test);
}

static void a_lost_device_fails_every_call_and_closes(void **state)
{
    (void)state;
    rig test = rig_open("opencl", "");
    assert_computes(&test);
    assert_ok(tn_plan_run(test.plan));
    driver.is_lost = true;
    float y[100];
    assert_fails(tn_plan_get(test.plan, "y", y, sizeof y), TN_DEVICE_LOST, "lost");
    assert_fails(tn_plan_run(test.plan), TN_DEVICE_LOST, "lost");
    rig_close(&test);
}

static tn_device_info describe(void)
{
    tn_context *context = open_or_skip("opencl", 0);
    tn_device_info info = *tn_device_get_info(tn_context_device(context, 0));
    tn_close(context);
    return info;
}

static void an_accelerator_is_no_gpu(void **state)
{
    (void)state;
    driver.type = CL_DEVICE_TYPE_GPU;
    assert_true(describe().kind >= TN_DEVICE_INTEGRATED);
    driver.type = CL_DEVICE_TYPE_ACCELERATOR;
    assert_int_equal(describe().kind, TN_DEVICE_SOFTWARE);
}

static void a_gpu_under_rocm_has_the_uuid_that_vulkan_gives_it(void **state)
{
    (void)state;
    driver.is_rocm = true;
    tn_device_info info = describe();
    const uint32_t place[] = {0, 0xc3, 2, 1};
    assert_memory_equal(info.uuid, place, sizeof place);
}

static void whole_quotients_are_exact_without_a_fused_fma(void **state)
{
    (void)state;
    enum { SIDE = 256, COUNT = SIDE * SIDE };
    static float a[COUNT], b[COUNT];
    for (int i = 0; i < COUNT; i++) {
        int quotient = i % SIDE, divisor = i / SIDE + 1;
        b[i] = (float)divisor;
        a[i] = (float)(quotient * divisor);
    }
    driver.divides_as_amd = true;
    rig test = rig_open("opencl", ":cache=off");
    rig_compile(&test, tn_divide(rig_tensor(&test, "a", TN_F32, TN_SHAPE(COUNT), a),
                                 rig_tensor(&test, "b", TN_F32, TN_SHAPE(COUNT), b)));
    float *y = rig_run(&test);
    for (int i = 0; i < COUNT; i++)
        assert_true(y[i] == (float)(i % SIDE));
    free(y);
    rig_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_plan_is_one_program, mend_driver),
        cmocka_unit_test_setup(only_the_kernel_that_does_not_build_is_refused, mend_driver),
        cmocka_unit_test_setup(a_kernel_keeps_to_its_own_group_limit, mend_driver),
        cmocka_unit_test_setup(a_long_dispatch_is_cut_into_pieces, mend_driver),
        cmocka_unit_test_setup(another_driver_reads_none_of_the_cache, mend_driver),
        cmocka_unit_test_setup(empty_tensors_never_reach_the_driver, mend_driver),
        cmocka_unit_test_setup(ten_thousand_tensors_work, mend_driver),
        cmocka_unit_test_setup(an_accelerator_is_no_gpu, mend_driver),
        cmocka_unit_test_setup(a_gpu_under_rocm_has_the_uuid_that_vulkan_gives_it, mend_driver),
        cmocka_unit_test_setup(whole_quotients_are_exact_without_a_fused_fma, mend_driver),
        cmocka_unit_test_setup(the_driver_runs_out_of_memory, mend_driver),
        cmocka_unit_test_setup(a_lost_device_fails_every_call_and_closes, mend_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
