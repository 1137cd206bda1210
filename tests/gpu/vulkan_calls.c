/* How the Vulkan plugin uses its driver, and how it takes the driver's failures. */
#include "intercept.h"
#include "support.h"

#include <vulkan/vulkan.h>

static struct {
    int allocations, submits, pipelines;
    VkResult allocation_result, queue_result, pipeline_result;
} driver;

VkResult vkAllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                          const VkAllocationCallbacks *allocator, VkDeviceMemory *memory)
{
    driver.allocations++;
    return driver.allocation_result
               ? driver.allocation_result
               : REAL_VULKAN(vkAllocateMemory)(device, info, allocator, memory);
}

VkResult vkQueueSubmit(VkQueue queue, uint32_t count, const VkSubmitInfo *submits, VkFence fence)
{
    driver.submits++;
    return driver.queue_result ? driver.queue_result
                               : REAL_VULKAN(vkQueueSubmit)(queue, count, submits, fence);
}

VkResult vkGetSemaphoreCounterValue(VkDevice device, VkSemaphore semaphore, uint64_t *value)
{
    if (driver.queue_result)
        REAL_VULKAN(vkDeviceWaitIdle)(device); /* nothing runs on a device that is really lost */
    return driver.queue_result ? driver.queue_result
                               : REAL_VULKAN(vkGetSemaphoreCounterValue)(device, semaphore, value);
}

VkResult vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                  const VkComputePipelineCreateInfo *infos,
                                  const VkAllocationCallbacks *allocator, VkPipeline *pipelines)
{
    __atomic_fetch_add(&driver.pipelines, 1, __ATOMIC_RELAXED);
    return driver.pipeline_result ? driver.pipeline_result
                                  : REAL_VULKAN(vkCreateComputePipelines)(
                                        device, cache, count, infos, allocator, pipelines);
}

static int mend_driver(void **state)
{
    (void)state;
    memset(&driver, 0, sizeof driver);
    return 0;
}

static void ten_thousand_tensors_share_a_few_allocations(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("vulkan", 0);
    tn_device *device = tn_context_device(context, 0);
    assert_holds_ten_thousand_tensors(device);
    assert_in_range(driver.allocations, 1, 8);
    /* The gaps have merged again, and what was in them is gone. */
    int allocations = driver.allocations;
    static uint8_t bytes[30 << 20];
    tn_tensor *large;
    assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(sizeof bytes), &large));
    assert_int_equal(driver.allocations, allocations);
    assert_ok(tn_tensor_read(large, 0, bytes, sizeof bytes));
    assert_true(bytes[0] == 0 && memcmp(bytes, bytes + 1, sizeof bytes - 1) == 0);
    tn_tensor_free(large);
    tn_close(context);
}

/* Counts the submits of a run that writes a million values. */
static int submits_of_a_run(const char *options)
{
    enum { COUNT = 1 << 20 };
    rig test = rig_open("vulkan", options);
    tn_node x = tn_input(test.graph, "x", TN_I32, TN_SCALAR);
    rig_compile(&test, tn_add(tn_range(test.graph, TN_I32, COUNT, 0, 1), x));
    assert_ok(tn_plan_set(test.plan, "x", &(int32_t){5}, sizeof(int32_t)));
    int32_t *y = rig_run(&test), wrong = 0;
    for (int32_t i = 0; i < COUNT; i++)
        wrong += y[i] != i + 5;
    assert_int_equal(wrong, 0);
    free(y);
    driver.submits = 0;
    assert_ok(tn_plan_run(test.plan));
    int submits = driver.submits;
    rig_close(&test);
    return submits;
}

static void a_run_is_one_submit_unless_it_is_long(void **state)
{
    (void)state;
    assert_int_equal(submits_of_a_run(""), 1);
    assert_true(submits_of_a_run(":submit_work=128K") >= 8);
}

static int submits_of_a_product(tn_type type)
{
    static const double zeros[64 * 64];
    rig test = rig_open("vulkan", ":submit_work=4M");
    tn_node x = rig_tensor(&test, "x", type, TN_SHAPE(64, 64), zeros);
    rig_compile(&test, tn_matmul(x, x));
    free(rig_run(&test));
    driver.submits = 0;
    assert_ok(tn_plan_run(test.plan));
    int submits = driver.submits;
    rig_close(&test);
    return submits;
}

static void f64_counts_as_more_work(void **state)
{
    (void)state;
    assert_int_equal(submits_of_a_product(TN_F32), 1);
    assert_true(submits_of_a_product(TN_F64) >= 4);
}

static void empty_tensors_never_reach_the_driver(void **state)
{
    (void)state;
    rig test = rig_open("vulkan", "");
    assert_ok(tn_device_synchronize(tn_context_device(test.context, 0)));
    memset(&driver, 0, sizeof driver);
    assert_computes_nothing(&test);
    assert_int_equal(driver.allocations + driver.pipelines + driver.submits, 0);
    rig_close(&test);
}

static void equal_kernels_are_built_once(void **state)
{
    (void)state;
    rig test = rig_open("vulkan", "");
    tn_node x = tn_input(test.graph, "x", TN_F32, TN_SHAPE(3, 5));
    for (int i = 0; i < 10; i++)
        x = tn_softmax(x, 1);
    rig_compile(&test, x);
    assert_int_equal(driver.pipelines, 1);
    rig_close(&test);
}

static void a_kernel_that_the_driver_rejects_runs_on_the_cpu(void **state)
{
    (void)state;
    rig test = rig_on(open_or_skip("vulkan", 0));
    driver.pipeline_result = VK_ERROR_UNKNOWN;
    assert_computes(&test);
    tn_plan_info info = {.size = sizeof info};
    tn_plan_get_info(test.plan, &info);
    assert_true(driver.pipelines > 0 && info.fallback_ops > 0);
    rig_close(&test);
}

static void the_driver_runs_out_of_memory(void **state)
{
    (void)state;
    rig test = rig_open("vulkan", "");
    tn_tensor *tensor;
    driver.allocation_result = VK_ERROR_OUT_OF_DEVICE_MEMORY;
    assert_fails(
        tn_tensor_new(tn_context_device(test.context, 0), TN_U8, TN_SHAPE(1 << 26), &tensor),
        TN_OUT_OF_MEMORY, "vkAllocateMemory");
    driver.allocation_result = VK_SUCCESS;
    assert_computes(&test);
    rig_close(&test);
}

static void a_lost_device_fails_every_call_and_closes(void **state)
{
    (void)state;
    rig test = rig_open("vulkan", "");
    assert_computes(&test);
    assert_ok(tn_plan_run(test.plan));
    driver.queue_result = VK_ERROR_DEVICE_LOST;
    assert_fails(tn_plan_wait(test.plan), TN_DEVICE_LOST, "lost");
    assert_fails(tn_plan_run(test.plan), TN_DEVICE_LOST, "lost");
    rig_close(&test);
}

/* The upload has been accepted, and goes with the submit that fails. */
static void a_failed_submit_loses_no_work_silently(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("vulkan", 0);
    tn_device *device = tn_context_device(context, 0);
    tn_tensor *kept, *freed;
    int32_t value = 7;
    assert_ok(tn_tensor_new(device, TN_I32, TN_SCALAR, &kept));
    assert_ok(tn_tensor_new(device, TN_U8, TN_SHAPE(1 << 25), &freed));
    assert_ok(tn_tensor_write(kept, 0, &value, sizeof value));
    driver.queue_result = VK_ERROR_OUT_OF_HOST_MEMORY;
    tn_tensor_free(freed);
    driver.queue_result = VK_SUCCESS;
    assert_fails(tn_tensor_read(kept, 0, &value, sizeof value), TN_DEVICE_LOST, "lost");
    tn_tensor_free(kept);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(ten_thousand_tensors_share_a_few_allocations, mend_driver),
        cmocka_unit_test_setup(a_run_is_one_submit_unless_it_is_long, mend_driver),
        cmocka_unit_test_setup(f64_counts_as_more_work, mend_driver),
        cmocka_unit_test_setup(empty_tensors_never_reach_the_driver, mend_driver),
        cmocka_unit_test_setup(equal_kernels_are_built_once, mend_driver),
        cmocka_unit_test_setup(a_kernel_that_the_driver_rejects_runs_on_the_cpu, mend_driver),
        cmocka_unit_test_setup(the_driver_runs_out_of_memory, mend_driver),
        cmocka_unit_test_setup(a_failed_submit_loses_no_work_silently, mend_driver),
        cmocka_unit_test_setup(a_lost_device_fails_every_call_and_closes, mend_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
