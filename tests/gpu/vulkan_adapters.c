/* What the Vulkan plugin makes of drivers unlike this machine's, whose answers are changed here. */
#include "gpu/runtime/device.h"

#include "intercept.h"
#include "support.h"
#include "support/command.h"

#include <stdio.h>
#include <vulkan/vulkan.h>

/* Zeros leave the driver's own answers. */
static struct {
    uint32_t version_change;
    uint32_t most_subgroups; /* in a group, on a device with several subgroup sizes */
    uint32_t sides[3];       /* of the only cooperative matrices */
    uint32_t vendor;
    VkPhysicalDeviceType type;
    int pipelines, pinned_pipelines;
} driver;

/* The size that a pipeline asks for is one that this driver only claims to have. */
VkResult vkCreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                  const VkComputePipelineCreateInfo *info,
                                  const VkAllocationCallbacks *allocator, VkPipeline *pipelines)
{
    VkComputePipelineCreateInfo unpinned = *info;
    unpinned.stage.pNext = NULL;
    driver.pipelines++;
    driver.pinned_pipelines += info->stage.pNext != NULL;
    return REAL_VULKAN(vkCreateComputePipelines)(device, cache, count, &unpinned, allocator,
                                                 pipelines);
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties)
{
    REAL_VULKAN(vkGetPhysicalDeviceProperties)(device, properties);
    properties->driverVersion += driver.version_change;
    if (driver.vendor) {
        properties->vendorID = driver.vendor;
        properties->deviceType = driver.type;
    }
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *all)
{
    REAL_VULKAN(vkGetPhysicalDeviceProperties2)(device, all);
    VkPhysicalDeviceVulkan13Properties *sizes = all->pNext;
    if (!driver.most_subgroups ||
        sizes->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_PROPERTIES)
        return;
    sizes->minSubgroupSize = sizes->maxSubgroupSize / 2;
    sizes->requiredSubgroupSizeStages = VK_SHADER_STAGE_COMPUTE_BIT;
    sizes->maxComputeWorkgroupSubgroups = driver.most_subgroups;
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer,
                                              uint32_t *count, VkExtensionProperties *extensions)
{
    if (!driver.sides[0])
        return REAL_VULKAN(vkEnumerateDeviceExtensionProperties)(device, layer, count, extensions);
    *count = 1;
    if (extensions)
        *extensions = (VkExtensionProperties){VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME, 1};
    return VK_SUCCESS;
}

static VkResult list_shapes(VkPhysicalDevice device, uint32_t *count,
                            VkCooperativeMatrixPropertiesNV *shape)
{
    (void)device;
    *count = 1;
    shape->MSize = driver.sides[0];
    shape->NSize = driver.sides[1];
    shape->KSize = driver.sides[2];
    shape->AType = shape->BType = VK_COMPONENT_TYPE_FLOAT16_NV;
    shape->CType = shape->DType = VK_COMPONENT_TYPE_FLOAT32_NV;
    shape->scope = VK_SCOPE_SUBGROUP_NV;
    return VK_SUCCESS;
}

PFN_vkVoidFunction vkGetInstanceProcAddr(VkInstance instance, const char *name)
{
    if (driver.sides[0] && strcmp(name, "vkGetPhysicalDeviceCooperativeMatrixPropertiesNV") == 0)
        return (PFN_vkVoidFunction)list_shapes;
    return REAL_VULKAN(vkGetInstanceProcAddr)(instance, name);
}

static int mend_driver(void **state)
{
    (void)state;
    memset(&driver, 0, sizeof driver);
    return 0;
}

static gpu_target target_of(tn_context *context)
{
    void *handle;
    tn_device_get_plugin(tn_context_device(context, 0), &handle);
    return ((const gpu_device *)handle)->limits.target;
}

static void skip_without_subgroups(void)
{
    tn_context *context = open_or_skip("vulkan", 0);
    uint32_t subgroup_size = target_of(context).subgroup_size;
    tn_close(context);
    if (!subgroup_size) {
        print_message("skipped: this driver has no fixed subgroups\n");
        skip();
    }
}

static void a_group_has_no_more_subgroups_than_may_be_pinned(void **state)
{
    (void)state;
    skip_without_subgroups();
    driver.most_subgroups = 2;
    tn_context *context = open_or_skip("vulkan", 0);
    gpu_target target = target_of(context);
    tn_close(context);
    assert_int_equal(target.max_group_size, 2 * target.subgroup_size);
}

/* The device is only described: it could not be opened with an extension that it lacks. */
static void only_matrices_with_sides_of_8_or_16_are_used(void **state)
{
    (void)state;
    static const struct {
        uint32_t sides[3];
        const char *path;
    } offers[] = {
        {{16, 16, 16}, "NV cooperative"},
        {{8, 8, 16}, "NV cooperative"},
        {{4, 8, 8}, "no cooperative"},
        {{64, 64, 16}, "no cooperative"},
    };
    skip_without_subgroups();
    tn_context *context = open_or_skip("vulkan", 0);
    void *handle;
    const tn_plugin *plugin = tn_device_get_plugin(tn_context_device(context, 0), &handle);
    for (size_t i = 0; i < COUNT_OF(offers); i++) {
        tn_device_info info = {.size = sizeof info};
        memcpy(driver.sides, offers[i].sides, sizeof driver.sides);
        assert_ok(plugin->device->enumerate(0, &info));
        assert_contains(info.fast_paths, offers[i].path);
    }
    tn_close(context);
}

static void pose_as(uint32_t vendor, VkPhysicalDeviceType type)
{
    driver.vendor = vendor;
    driver.type = type;
    driver.most_subgroups = 64;
}

static int count_pinned(const char *options, bool reduces)
{
    rig test = rig_open("vulkan", options);
    tn_node x = tn_input(test.graph, "x", TN_F32, TN_SHAPE(3, 500));
    driver.pipelines = driver.pinned_pipelines = 0;
    rig_compile(&test, reduces ? tn_softmax(x, 1) : tn_exp(x));
    rig_close(&test);
    assert_int_equal(driver.pipelines, 1);
    return driver.pinned_pipelines;
}

static void intel_pins_only_kernels_with_subgroups_and_to_the_narrowest(void **state)
{
    (void)state;
    skip_without_subgroups();
    tn_context *usual = open_or_skip("vulkan", 0);
    pose_as(TN_GPU_VENDOR_INTEL, VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU);
    tn_context *intel = open_or_skip("vulkan", 0);
    assert_int_equal(2 * target_of(intel).subgroup_size, target_of(usual).subgroup_size);
    tn_close(intel);
    tn_close(usual);
    assert_int_equal(count_pinned("", true), 1);
    assert_int_equal(count_pinned("", false), 0);
    assert_int_equal(count_pinned(":subgroups=off", true), 0);
}

static void intel_has_matrices_only_where_they_are_not_emulated(void **state)
{
    (void)state;
    skip_without_subgroups();
    tn_context *context = open_or_skip("vulkan", 0);
    void *handle;
    const tn_plugin *plugin = tn_device_get_plugin(tn_context_device(context, 0), &handle);
    bool is_like_xe2 = target_of(context).subgroup_size >= 32;
    memcpy(driver.sides, (uint32_t[]){8, 8, 16}, sizeof driver.sides);
    for (int is_card = 0; is_card < 2; is_card++) {
        tn_device_info info = {.size = sizeof info};
        pose_as(TN_GPU_VENDOR_INTEL, is_card ? VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU
                                             : VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU);
        assert_ok(plugin->device->enumerate(0, &info));
        assert_contains(info.fast_paths,
                        is_card || is_like_xe2 ? "NV cooperative" : "no cooperative");
    }
    tn_close(context);
}

static void the_vendor_chooses_the_tiles_unless_the_user_does(void **state)
{
    (void)state;
    static const struct {
        uint32_t vendor;
        const char *options, *shape;
    } cases[] = {
        {TN_GPU_VENDOR_NVIDIA, "", "8x8 a thread"},
        {TN_GPU_VENDOR_INTEL, "", "8x4 a thread"},
        {TN_GPU_VENDOR_ARM, "", "4x4 a thread"},
        {TN_GPU_VENDOR_NVIDIA, ":tiles=mobile", "4x4 a thread"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        pose_as(cases[i].vendor, VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU);
        driver.most_subgroups = 0;
        rig test = rig_open("vulkan", cases[i].options);
        test.precision = TN_PRECISION_FULL;
        tn_node x = tn_input(test.graph, "x", TN_F32, TN_SHAPE(1024, 1024));
        rig_compile(&test, tn_matmul(x, x));
        assert_int_equal(count_kernels(test.plan, cases[i].shape), 1);
        rig_close(&test);
    }
    tn_context *context;
    assert_fails(tn_open("vulkan:tiles=arm", &context), TN_BAD_ARGUMENT, "intel, mobile");
}

static void statistics_have_a_line_for_each_kernel(void **state)
{
    (void)state;
    outcome result = shell("tenon bench gemm --width 64 --compile-only "
                           "--device vulkan:cache=off:statistics=kernels.tsv && cat kernels.tsv");
    assert_contains(assert_exits(result, 0).out, " compiled\nproduct_");
    assert_contains(result.out, "\tMilliseconds=");
    tn_context *context;
    assert_fails(tn_open("vulkan:statistics=/no/such/folder", &context), TN_BAD_ARGUMENT,
                 "/no/such/folder");
}

static void another_driver_reads_none_of_the_cache(void **state)
{
    (void)state;
    assert_computes_with_cache("vulkan", "kept");
    long entries = strtol(shell("ls kept | wc -l").out, NULL, 10);
    assert_true(entries > 0);
    driver.version_change = 1;
    assert_computes_with_cache("vulkan", "kept");
    assert_int_equal(strtol(shell("ls kept | wc -l").out, NULL, 10), 2 * entries);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(a_group_has_no_more_subgroups_than_may_be_pinned, mend_driver),
        cmocka_unit_test_setup(only_matrices_with_sides_of_8_or_16_are_used, mend_driver),
        cmocka_unit_test_setup(intel_pins_only_kernels_with_subgroups_and_to_the_narrowest,
                               mend_driver),
        cmocka_unit_test_setup(intel_has_matrices_only_where_they_are_not_emulated, mend_driver),
        cmocka_unit_test_setup(the_vendor_chooses_the_tiles_unless_the_user_does, mend_driver),
        cmocka_unit_test_setup(statistics_have_a_line_for_each_kernel, mend_driver),
        cmocka_unit_test_setup(another_driver_reads_none_of_the_cache, mend_driver),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
