/* Kernels that take their sizes as arguments: another size compiles nothing, and is right. */
#include "intercept.h"
#include "support.h"
#include "support/close.h"

#include <vulkan/vulkan.h>

static bool poses_as_gpu;
static int builds;

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *properties)
{
    REAL_VULKAN(vkGetPhysicalDeviceProperties)(device, properties);
    if (poses_as_gpu)
        properties->deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
}

static void count_builds(void *user, tn_log_level level, const char *message)
{
    (void)user;
    if (level == TN_LOG_WARNING)
        fail_msg("%s", message);
    builds += strstr(message, ": building ") != NULL;
}

static tn_node indices(rig *test, const char *name, tn_shape shape)
{
    return tn_cast(tn_abs(rig_pattern(test, name, shape)), TN_I32);
}

/* The result, and its gradient by x. */
static tn_node with_gradient(tn_node y, tn_node x)
{
    tn_node slope, flat = tn_reshape(y, TN_SHAPE(-1));
    tn_gradients(tn_mean(tn_multiply(y, y)), &x, 1, &slope);
    return tn_concat((tn_node[]){flat, tn_reshape(slope, TN_SHAPE(-1))}, 2, 0);
}

typedef tn_node network(rig *test, int64_t n);

static tn_node product(rig *test, int64_t n)
{
    return tn_matmul(rig_pattern(test, "x", TN_SHAPE(n, 64)),
                     rig_pattern(test, "w", TN_SHAPE(64, 96)));
}

/* Its sizes overflow the push constants, and its last two columns are stored in a branch. */
static tn_node crowded_product(rig *test, int64_t n)
{
    tn_node y =
        tn_matmul(rig_pattern(test, "x", TN_SHAPE(n, 6)), rig_pattern(test, "w", TN_SHAPE(6, 6)));
    for (char name[] = "a"; name[0] < 'g'; name[0]++)
        y = tn_add(y, rig_pattern(test, name, TN_SHAPE(n, 6)));
    return y;
}

static tn_node windows(rig *test, int64_t n)
{
    tn_window_options taps = tn_square_window(3, 1, 1), halving = tn_square_window(2, 2, 0);
    tn_node w = rig_pattern(test, "w", TN_SHAPE(8, 4, 3, 3));
    tn_node x = tn_conv(rig_pattern(test, "x", TN_SHAPE(2, 4, n, n + 4)), w, NULL, &taps);
    return with_gradient(tn_pool(x, TN_METHOD_MEAN, &halving), w);
}

static tn_node rows(rig *test, int64_t n)
{
    tn_node x = rig_pattern(test, "x", TN_SHAPE(n, n));
    tn_node y =
        tn_softmax(tn_normalize(x, NULL, NULL, TN_METHOD_STANDARD, TN_SHAPE(1), 1e-5, NULL), 1);
    return with_gradient(tn_softmax_crossentropy(y, indices(test, "labels", TN_SHAPE(n))), x);
}

static tn_node attention(rig *test, int64_t n)
{
    tn_node x = rig_pattern(test, "x", TN_SHAPE(2, 2, n, 8));
    return with_gradient(tn_attention(x, x, x, rig_pattern(test, "mask", TN_SHAPE(n, n)), NULL), x);
}

static tn_node lookups(rig *test, int64_t n)
{
    tn_node x = rig_pattern(test, "x", TN_SHAPE(n, 8)), picks = indices(test, "picks", TN_SHAPE(n));
    tn_node sums = tn_sparse_affine(x, indices(test, "lists", TN_SHAPE(n, 3)), NULL, NULL);
    return tn_scatter(tn_scatter_add(tn_gather(x, picks, 0), picks, sums, 0), picks, x, 0,
                      TN_METHOD_MAX);
}

static tn_node order(rig *test, int64_t n)
{
    return tn_scan(tn_sort(rig_pattern(test, "x", TN_SHAPE(3, n)), 1, false, NULL), TN_METHOD_SUM,
                   1);
}

static float *compute(tn_context *context, network *build, int64_t n, size_t *count)
{
    rig test = rig_on(context);
    test.flags = TN_PLAN_VARYING_SIZES;
    tn_node y = build(&test, n);
    *count = (size_t)tn_shape_elements(tn_node_shape(y));
    rig_compile(&test, y);
    float *values = rig_run(&test);
    test.context = NULL;
    rig_close(&test);
    return values;
}

/* Gives the times that the device has compiled. */
static int run_sizes(tn_context *device, network *build, const int64_t *sizes, size_t size_count)
{
    tn_context *reference = open_or_skip("reference", 0);
    tn_set_log(count_builds, NULL);
    builds = 0;
    for (size_t i = 0, count; i < size_count; i++) {
        float *actual = compute(device, build, sizes[i], &count);
        float *expected = compute(reference, build, sizes[i], &count);
        assert_close(actual, expected, count, 1e-5);
        free(actual);
        free(expected);
    }
    tn_set_log(NULL, NULL);
    tn_close(reference);
    return builds;
}

static void a_new_size_finds_its_kernels(void **state)
{
    static network *const networks[] = {crowded_product, product, windows, rows,
                                        attention,       lookups, order};
    static const int64_t sizes[] = {41, 49, 57};
    rig test = rig_open(*state, ":compute_units=1");
    /* PoCL is slow to compile, so it takes a sample. */
    size_t step = strcmp(*state, "opencl") == 0 && !getenv("TENON_TEST_FULL") ? 5 : 1;
    for (size_t i = 0; i < COUNT_OF(networks); i += step)
        if (run_sizes(test.context, networks[i], sizes, COUNT_OF(sizes)) != 1)
            fail_msg("network %zu was compiled %d times", i, builds);
    rig_close(&test);
}

static void a_gpu_compiles_the_tilings_of_other_sizes_at_once(void **state)
{
    (void)state;
    static const int64_t sizes[] = {160, 40, 640, 80, 320};
    poses_as_gpu = true;
    rig test = rig_open("vulkan", ":compute_units=16");
    assert_int_equal(run_sizes(test.context, product, sizes, COUNT_OF(sizes)), 1);
    rig_close(&test);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_new_size_finds_its_kernels),
        cmocka_unit_test(a_gpu_compiles_the_tilings_of_other_sizes_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
