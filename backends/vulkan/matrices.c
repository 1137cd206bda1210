/* Chooses the best kind of cooperative matrices that the driver, the Vulkan headers of this build
 * and the shaderc found at run time all know. */
#include "compiler.h"

#include <stdio.h>

enum { MOST_SHAPES = 128, PREFERRED_SIZE = 16 };

/* The kernels address fragments in chunks of eight values, and their tiles hold several. */
static bool is_usable_side(uint32_t side)
{
    return side == 8 || side == PREFERRED_SIZE;
}

/* Takes the first usable shape, and later the preferred one. */
static void offer_shape(tn_gpu_matrices *best, uint32_t m, uint32_t n, uint32_t k)
{
    if (!is_usable_side(m) || !is_usable_side(n) || !is_usable_side(k))
        return;
    if (best->m == 0 || (m == PREFERRED_SIZE && n == PREFERRED_SIZE && k == PREFERRED_SIZE))
        *best = (tn_gpu_matrices){.m = m, .n = n, .k = k};
}

static void choose_nv(vk_adapter *adapter, tn_gpu_matrices *chosen)
{
    if (!vk_offers(adapter, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME))
        return;
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesNV list_shapes =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesNV)vkGetInstanceProcAddr(
            adapter->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesNV");
    VkCooperativeMatrixPropertiesNV shapes[MOST_SHAPES] = {0};
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_NV;
    if (!list_shapes || list_shapes(adapter->handle, &count, shapes) < VK_SUCCESS)
        return;
    for (const VkCooperativeMatrixPropertiesNV *shape = shapes; shape < shapes + count; shape++)
        if (shape->scope == VK_SCOPE_SUBGROUP_NV && shape->AType == VK_COMPONENT_TYPE_FLOAT16_NV &&
            shape->BType == shape->AType && shape->CType == VK_COMPONENT_TYPE_FLOAT32_NV &&
            shape->DType == shape->CType)
            offer_shape(chosen, shape->MSize, shape->NSize, shape->KSize);
    if (chosen->m == 0)
        return;
    chosen->kind = TN_GPU_MATRICES_NV;
    adapter->features.matrices_nv = (VkPhysicalDeviceCooperativeMatrixFeaturesNV){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_NV,
        .cooperativeMatrix = VK_TRUE};
    vk_enable(adapter, VK_NV_COOPERATIVE_MATRIX_EXTENSION_NAME, &adapter->features.matrices_nv);
}

#ifdef VK_KHR_cooperative_matrix
/* The best shape with these operands and f32 sums; all zeros if there is none. */
static tn_gpu_matrices find_khr_shape(const vk_adapter *adapter, VkComponentTypeKHR operands)
{
    PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR list_shapes =
        (PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR)vkGetInstanceProcAddr(
            adapter->instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR");
    tn_gpu_matrices best = {0};
    VkCooperativeMatrixPropertiesKHR shapes[MOST_SHAPES] = {0};
    uint32_t count = MOST_SHAPES;
    for (uint32_t i = 0; i < count; i++)
        shapes[i].sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR;
    if (!list_shapes || list_shapes(adapter->handle, &count, shapes) < VK_SUCCESS)
        return best;
    for (const VkCooperativeMatrixPropertiesKHR *shape = shapes; shape < shapes + count; shape++)
        if (shape->scope == VK_SCOPE_SUBGROUP_KHR && shape->AType == operands &&
            shape->BType == operands && shape->CType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
            shape->ResultType == shape->CType)
            offer_shape(&best, shape->MSize, shape->NSize, shape->KSize);
    return best;
}

static void add_bf16(vk_adapter *adapter, tn_gpu_matrices *chosen)
{
#ifdef VK_KHR_shader_bfloat16
    VkPhysicalDeviceShaderBfloat16FeaturesKHR *features = &adapter->features.bfloat16;
    if (!vk_offers(adapter, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME) ||
        !vk_compiler_knows("GL_EXT_bfloat16"))
        return;
    features->sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_BFLOAT16_FEATURES_KHR;
    vk_query_features(adapter, features);
    tn_gpu_matrices shape = find_khr_shape(adapter, VK_COMPONENT_TYPE_BFLOAT16_KHR);
    chosen->has_bf16 = features->shaderBFloat16Type && features->shaderBFloat16CooperativeMatrix &&
                       shape.m == chosen->m && shape.n == chosen->n && shape.k == chosen->k;
    if (chosen->has_bf16)
        vk_enable(adapter, VK_KHR_SHADER_BFLOAT16_EXTENSION_NAME, features);
#else
    (void)adapter, (void)chosen;
#endif
}

static void choose_khr(vk_adapter *adapter, tn_gpu_matrices *chosen)
{
    if (!vk_offers(adapter, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) ||
        !vk_compiler_knows("GL_KHR_cooperative_matrix"))
        return;
    *chosen = find_khr_shape(adapter, VK_COMPONENT_TYPE_FLOAT16_KHR);
    if (chosen->m == 0)
        return;
    chosen->kind = TN_GPU_MATRICES_KHR;
    chosen->is_spread = adapter->properties12.driverID == VK_DRIVER_ID_NVIDIA_PROPRIETARY ||
                        adapter->properties12.driverID == VK_DRIVER_ID_MESA_LLVMPIPE;
    adapter->features.matrices_khr = (VkPhysicalDeviceCooperativeMatrixFeaturesKHR){
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR,
        .cooperativeMatrix = VK_TRUE};
    vk_enable(adapter, VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME, &adapter->features.matrices_khr);
    add_bf16(adapter, chosen);
}
#endif

/* Intel's drivers offer matrices on every GPU, and emulate them on all but Arc's cards and Xe2 and
 * later, whose subgroups have at least 16 threads. That is slower than our own tiles. */
static bool only_emulates(const vk_adapter *adapter)
{
    enum { IRIS_XE_MAX_FAMILY = 0x49, XE2_SUBGROUP_SIZE = 16 };
    const VkPhysicalDeviceProperties *device = &adapter->properties;
    bool is_arc_card = device->deviceType == VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU &&
                       device->deviceID >> 8 != IRIS_XE_MAX_FAMILY;
    return device->vendorID == TN_GPU_VENDOR_INTEL && !is_arc_card &&
           adapter->properties13.minSubgroupSize < XE2_SUBGROUP_SIZE;
}

void vk_choose_matrices(vk_adapter *adapter, tn_gpu_matrix_kind most)
{
    tn_gpu_limits *target = &adapter->limits;
    const VkPhysicalDeviceVulkan12Features *features = &adapter->features.core12;
    if (!target->subgroup_size || !target->has_16bit_storage || !features->shaderFloat16 ||
        !features->vulkanMemoryModel || only_emulates(adapter))
        return;
#ifdef VK_KHR_cooperative_matrix
    if (most >= TN_GPU_MATRICES_KHR)
        choose_khr(adapter, &target->matrices);
#endif
    if (most >= TN_GPU_MATRICES_NV && target->matrices.kind == TN_GPU_MATRICES_NONE)
        choose_nv(adapter, &target->matrices);
}

static bool build_knows_khr(void)
{
#ifdef VK_KHR_cooperative_matrix
    return vk_compiler_knows("GL_KHR_cooperative_matrix");
#else
    return false;
#endif
}

void vk_describe_matrices(const vk_adapter *adapter, char *text, size_t size)
{
    static const char *const names[] = {
        [TN_GPU_MATRICES_NONE] = "no", [TN_GPU_MATRICES_NV] = "NV", [TN_GPU_MATRICES_KHR] = "KHR"};
    const tn_gpu_matrices *chosen = &adapter->limits.matrices;
    /* The extension is spelled out, since older headers have no macro for its name. */
    bool build_lacks_khr = vk_offers(adapter, "VK_KHR_cooperative_matrix") && !build_knows_khr() &&
                           !only_emulates(adapter);
    snprintf(text, size, "%s cooperative matrices%s%s", names[chosen->kind],
             chosen->has_bf16 ? " with bf16" : "",
             build_lacks_khr
                 ? "; the driver's KHR ones need a build with newer Vulkan headers and shaderc"
                 : "");
}
