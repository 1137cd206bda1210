/* Device lists as users type them, and what `auto` chooses. */
#include "device/open_sample.h"

#include <stdio.h>

static void assert_opens(const char *list, uint32_t flags, const char *expected)
{
    tn_context *context = open_list(list, flags);
    char ids[256] = "";
    for (size_t i = 0; i < tn_context_device_count(context); i++)
        snprintf(ids + strlen(ids), sizeof ids - strlen(ids), "%s%s", i ? " " : "",
                 tn_device_id(tn_context_device(context, i)));
    tn_close(context);
    assert_string_equal(ids, expected);
}

static void case_and_spaces_do_not_matter(void **state)
{
    (void)state;
    assert_opens("sample", 0, "sample:0 cpu:0");
    assert_opens("sample", TN_OPEN_STRICT, "sample:0");
    assert_opens(" SAMPLE : 0 : Ops = matmul ,\tCpu:THREADS=1,\r\n", 0, "sample:0 cpu:0");
    assert_opens("cpu,sample", 0, "cpu:0 sample:0");
}

static void the_environment_stands_in_for_an_empty_list(void **state)
{
    (void)state;
    setenv("TENON_DEVICE", "sample", 1);
    assert_opens(NULL, 0, "sample:0 cpu:0");
    assert_opens(" ", 0, "sample:0 cpu:0");
    assert_opens("cpu", 0, "cpu:0");
    unsetenv("TENON_DEVICE");
}

static void mistakes_name_their_cause(void **state)
{
    (void)state;
    static const struct {
        const char *list;
        tn_status status;
        const char *reason;
    } mistakes[] = {
        {"metal", TN_NOT_FOUND, "the known ones are auto, cpu"},
        {"../tenon/cpu", TN_NOT_FOUND, "unknown device"},
        {"cpu:1", TN_NOT_FOUND, "cpu has 1 device"},
        {"sample:speed=2", TN_BAD_ARGUMENT, "the known ones are: ops refuse"},
        {"sample:op=matmul", TN_BAD_ARGUMENT, "no option \"op\""},
        {"sample:ops=a:ops=b", TN_BAD_ARGUMENT, "given twice"},
        {"cpu,threads=2", TN_BAD_ARGUMENT, "options follow a ':'"},
        {"cpu:-1", TN_BAD_ARGUMENT, "neither an index nor KEY=VALUE"},
        {"cpu:99999999999999999999", TN_BAD_ARGUMENT, "neither an index"},
        {"cpu:0:0", TN_BAD_ARGUMENT, "two indices"},
        {":0", TN_BAD_ARGUMENT, "no name"},
        {"auto:threads=2", TN_BAD_ARGUMENT, "auto takes no options"},
        {"a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q", TN_BAD_ARGUMENT, "at most 16 devices"},
    };
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        tn_context *context;
        assert_fails(try_open(mistakes[i].list, 0, &context), mistakes[i].status,
                     mistakes[i].reason);
    }
}

/* Two APIs that show an emulator, an integrated GPU and a discrete one. They outrank real GPUs. */
static tn_status show_gpus(uint32_t index, tn_device_info *info)
{
    static const tn_device_kind kinds[] = {TN_DEVICE_SOFTWARE, TN_DEVICE_INTEGRATED,
                                           TN_DEVICE_DISCRETE, TN_DEVICE_DISCRETE};
    if (index >= COUNT_OF(kinds))
        return TN_NOT_FOUND;
    info->kind = kinds[index];
    info->uuid[0] = (uint8_t)(index + 1);
    info->preference = 100;
    return TN_OK;
}

static tn_status show_preferred_gpus(uint32_t index, tn_device_info *info)
{
    tn_status status = show_gpus(index, info);
    info->preference++;
    return index == 3 ? TN_NOT_FOUND : status;
}

static const tn_plugin *first_api(const tn_host *host)
{
    static const tn_device_table table = {
        .size = sizeof table, .enumerate = show_gpus, .open = open_nothing};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "first", .device = &table};
    (void)host;
    return &plugin;
}

static const tn_plugin *second_api(const tn_host *host)
{
    static const tn_device_table table = {
        .size = sizeof table, .enumerate = show_preferred_gpus, .open = open_nothing};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "second", .device = &table};
    (void)host;
    return &plugin;
}

static int64_t vendor_preference;

/* A vendor's API, which shows only the later discrete GPU. */
static tn_status show_own_gpu(uint32_t index, tn_device_info *info)
{
    tn_status status = index == 0 ? show_gpus(3, info) : TN_NOT_FOUND;
    info->preference = -1;
    info->preference_for_gpu = vendor_preference;
    return status;
}

static const tn_plugin *vendor_api(const tn_host *host)
{
    static const tn_device_table table = {
        .size = sizeof table, .enumerate = show_own_gpu, .open = open_nothing};
    static const tn_plugin plugin = {sizeof plugin, TN_ABI_MAJOR, "a-vendor", .device = &table};
    (void)host;
    return &plugin;
}

static void auto_takes_the_best_real_device(void **state)
{
    (void)state;
    tn_context *context = open_list("auto", 0);
    assert_int_not_equal(tn_device_get_info(tn_context_device(context, 0))->kind,
                         TN_DEVICE_SOFTWARE);
    tn_close(context);

    assert_ok(tn_plugin_register(first_api, NULL));
    assert_ok(tn_plugin_register(second_api, NULL));
    assert_opens("auto", 0, "second:2 cpu:0");
    assert_opens("auto:1", 0, "first:3 cpu:0"); /* first:2 is the same GPU as second:2 */
    assert_opens("first", 0, "first:2 cpu:0");
    assert_opens("first:0", 0, "first:0 cpu:0");

    assert_ok(tn_plugin_register(vendor_api, NULL));
    vendor_preference = 200;
    assert_opens("auto", 0, "second:2 cpu:0");
    assert_opens("auto:1", 0, "a-vendor:0 cpu:0");
    vendor_preference = 50;
    assert_opens("auto:1", 0, "first:3 cpu:0");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(case_and_spaces_do_not_matter),
        cmocka_unit_test(the_environment_stands_in_for_an_empty_list),
        cmocka_unit_test(mistakes_name_their_cause),
        cmocka_unit_test(auto_takes_the_best_real_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
