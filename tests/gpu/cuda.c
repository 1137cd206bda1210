/* The CUDA plugin without a GPU: NVRTC compiles its kernels for the device of idle_cuda.c. */
#include "support/command.h"

#include <string.h>

#define IDLE "LD_LIBRARY_PATH='" IDLE_CUDA "' "

/* The commands go on to find every result wrong, as nothing runs. */
static void assert_builds(const char *command, const char *const *kernels)
{
    outcome result = shell("%s 2>&1 >/dev/null | grep -v ' failed: '", command);
    const char *complaint = strstr(result.out, "not built");
    complaint = complaint ? complaint : strstr(result.out, "outside the context");
    if (complaint)
        fail_msg("%s: %.1000s", command, complaint);
    for (; *kernels; kernels++) {
        char line[64];
        snprintf(line, sizeof line, "loaded %s_", *kernels);
        if (!strstr(result.out, line))
            fail_msg("%s compiled no %s", command, *kernels);
    }
}

#define KERNELS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define CHECK "tenon check --size small --jobs 2 --device cuda:libraries=off "
#define BENCH IDLE "tenon bench --seconds 0 --size large --device cuda:libraries=off "

static void every_op_compiles(void **state)
{
    (void)state;
    assert_builds(IDLE CHECK "--cases 3",
                  KERNELS("add_rows", "attention", "crossentropy", "lookup", "map", "norm", "pool",
                          "pool_backprop", "product_direct", "product_tiled", "reduce", "scan",
                          "scatter", "softmax", "sort", "sparse_affine", "sparse_to_dense"));
}

static void kernels_for_large_ops_compile(void **state)
{
    (void)state;
    assert_builds(BENCH "gemm --precision split",
                  KERNELS("magnitudes", "pack_fragments", "product_cooperative"));
    assert_builds(BENCH
                  "decode-q4 prefill-f16 --layers 1 --vocabulary 512 --tokens 256 --width 512 "
                  "--heads 8 --hidden 512",
                  KERNELS("product_thin", "product_cooperative", "attention_splits"));
    assert_builds(BENCH "attention-f16 --gradient --batch 1 --tokens 512", KERNELS("attention"));
    assert_builds(BENCH "convnet --batch 32", KERNELS("winograd", "sum_splits"));
    assert_builds(IDLE "tenon check --device cuda:compute_units=1 --op pool_backprop --cases 12",
                  KERNELS("pool_maxima"));
}

static void a_gpu_without_tensor_cores_gets_other_kernels(void **state)
{
    (void)state;
    assert_builds("IDLE_CUDA_ARCHITECTURE=75 " BENCH "gemm-f16 --width 512",
                  KERNELS("product_tiled"));
}

static void a_gpu_that_nvrtc_does_not_know_is_not_offered(void **state)
{
    (void)state;
    outcome result = assert_exits(shell("IDLE_CUDA_ARCHITECTURE=30 " IDLE "tenon devices"), 0);
    assert_contains(result.out, "does not compile for compute capability 3.0");
    assert_null(strstr(result.out, "cuda:0"));
    assert_contains(assert_exits(shell(IDLE "tenon devices"), 0).out, "tensor cores");
}

static void a_wrong_option_is_named(void **state)
{
    (void)state;
    outcome result = shell(IDLE "tenon bench empty --device cuda:libraries=maybe");
    assert_int_not_equal(result.status, 0);
    assert_contains(result.err, "libraries=maybe");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_op_compiles),
        cmocka_unit_test(kernels_for_large_ops_compile),
        cmocka_unit_test(a_gpu_without_tensor_cores_gets_other_kernels),
        cmocka_unit_test(a_gpu_that_nvrtc_does_not_know_is_not_offered),
        cmocka_unit_test(a_wrong_option_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
