/* The CUDA plugin: the GPU kit over NVIDIA's driver, NVRTC and cuBLASLt. */
#include "device.h"

const tn_host *plugin_host;

static const tn_gpu_driver driver = {
    .size = sizeof driver,
    .flags = TN_GPU_COMPILES_IN_PARALLEL | TN_GPU_LAUNCHES_SLICES,
    .name = "cuda",
    .option_keys = "libraries",
    .enumerate = cuda_enumerate,
    .open = cuda_open,
    .close = cuda_close,
    .alloc = cuda_alloc,
    .free = cuda_free,
    .upload = cuda_upload,
    .download = cuda_download,
    .copy = cuda_copy,
    .compile = cuda_compile,
    .release = cuda_release,
    .launch = cuda_launch,
    .load = cuda_load,
    .pin = cuda_pin,
    .unpin = cuda_unpin,
    .zero = cuda_zero,
    .signal = cuda_signal,
    .poll = cuda_poll,
    .block = cuda_block,
    .record = cuda_record,
    .replay = cuda_replay,
    .discard = cuda_discard,
    .time = cuda_time,
    .prepare_call = cuda_prepare_product,
    .release_call = cuda_release_product,
};

const tn_plugin *tenon_plugin(const tn_host *host)
{
    plugin_host = host;
    return tn_gpu_plugin(host, &driver, &cuda_dialect);
}
