/* The least core that release 0.1's plugin.h allows. It loads the plugin named on its command line,
 * which must compute on host memory, and prints the softmax of ln(1) and ln(3). Under
 * AddressSanitizer, a plugin fails if it touches a later field of these structs. */
#include <dlfcn.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/plugin.h>

#define MUST(condition)                                                                            \
    ((condition) ? (void)0 : (fputs("failed: " #condition "\n", stderr), exit(1)))

static tn_status fail(tn_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    return status;
}

static void drop_message(tn_log_level level, const char *format, ...)
{
    (void)level, (void)format;
}

static tn_status find_nothing(const char *name, const tn_plugin **plugin)
{
    (void)plugin;
    return fail(TN_NOT_FOUND, "no plugin %s", name);
}

static void run_softmax(const tn_plugin *plugin, void *device)
{
    static _Alignas(4096) float x[2], y[2];
    x[1] = logf(3);
    tn_operand row = {
        .size = sizeof row, .type = TN_F32, .rank = 2, .shape = {1, 2}, .strides = {2, 1}};
    const tn_operand *operands[] = {&row};
    tn_op op = {sizeof op, TN_OP_SOFTMAX, 1, 1, .inputs = operands, .outputs = operands};
    tn_kernel kernel = {.size = sizeof kernel};
    MUST(plugin->ops->softmax(device, &op, &kernel) == TN_OK);
    MUST(!plugin->device->finish_preparing && !plugin->device->synchronize);

    tn_binding input = {.buffer = x}, output = {.buffer = y};
    tn_binding scratch = {.buffer = aligned_alloc(4096, (kernel.scratch_size / 4096 + 1) * 4096)};
    tn_launch launch = {sizeof launch, 0, &op, &kernel, &input, &output, scratch};
    MUST(scratch.buffer && kernel.launch(device, &launch) == TN_OK);
    printf("%.4f %.4f\n", y[0], y[1]);
    if (kernel.release)
        kernel.release(device, kernel.state);
    free(scratch.buffer);
}

int main(int argc, char **argv)
{
    static const tn_host host = {sizeof host, TN_ABI_MAJOR, fail, drop_message, find_nothing};
    void *library = argc == 2 ? dlopen(argv[1], RTLD_NOW) : NULL;
    tn_plugin_fn *entry;
    MUST(library && (*(void **)&entry = dlsym(library, "tenon_plugin")));
    const tn_plugin *plugin = entry(&host);
    MUST(plugin->abi_major == TN_ABI_MAJOR && !plugin->buffer);

    tn_device_info info = {.size = sizeof info};
    tn_device_traits traits = {.size = sizeof traits};
    void *device;
    MUST(plugin->device->enumerate(0, &info) == TN_OK);
    MUST(plugin->device->open(0, NULL, 0, &traits, &device) == TN_OK);
    run_softmax(plugin, device);
    if (plugin->device->close)
        plugin->device->close(device);
    return 0;
}
