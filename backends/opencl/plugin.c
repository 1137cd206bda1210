/* The OpenCL plugin: its driver, and its dialect of OpenCL C 1.2. */
#include "context.h"

const tn_host *plugin_host;

static const char prelude[] = {
#include "prelude.cl.inc"
};

static const tn_gpu_dialect dialect = {
    .size = sizeof dialect,
    .shared_memory_multiple = 4,
    .api_name = "OpenCL",
    .prelude = prelude,
    .buffer_pointer = "global uchar *",
    .buffer_offset = "ulong ",
    .entry_before_size = "kernel __attribute__((reqd_work_group_size(",
    .entry_after_size = ", 1, 1))) void ",
    .shared_array = "local ",
    .shared_pointer = "local ",
    .no_alias = "restrict ",
};

const tn_plugin *tenon_plugin(const tn_host *host)
{
    static const tn_gpu_driver driver = {
        .size = sizeof driver,
        .flags = TN_GPU_COMPILES_TOGETHER | TN_GPU_LAUNCHES_SLICES,
        .name = "opencl",
        .enumerate = ocl_enumerate,
        .open = ocl_open,
        .close = ocl_close,
        .alloc = ocl_alloc,
        .free = ocl_free,
        .upload = ocl_upload,
        .download = ocl_download,
        .copy = ocl_copy,
        .compile = ocl_compile,
        .release = ocl_release,
        .launch = ocl_launch,
        .load = ocl_load,
        .pin = ocl_pin,
        .unpin = ocl_unpin,
        .zero = ocl_zero,
        .flush = ocl_flush,
        .signal = ocl_signal,
        .poll = ocl_poll,
        .block = ocl_block,
        .record = ocl_record,
        .replay = ocl_replay,
        .discard = ocl_discard,
        .time = ocl_time,
    };
    plugin_host = host;
    return tn_gpu_plugin(host, &driver, &dialect);
}
