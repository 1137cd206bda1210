/* The list of suites. A new op adds its builder here, and the tests and `tenon ops` take it in. */
#include "check.h"

static const struct {
    case_builder *build;
    int64_t usual_count;
} op_cases[TN_OP_CUSTOM] = {
    [TN_OP_SELECT] = {build_select, 18},
    [TN_OP_SELECT_BACKPROP] = {build_select, 18},
    [TN_OP_SOFTMAX] = {build_softmax, 30},
    [TN_OP_CROSSENTROPY] = {build_crossentropy, 12},
    [TN_OP_BACKPROP_SOFTMAX_CROSSENTROPY] = {build_backprop_softmax_crossentropy, 12},
    [TN_OP_SPARSE_TO_DENSE] = {build_sparse_to_dense, 18},
    [TN_OP_MAP] = {build_map, 90},
    [TN_OP_REDUCE] = {build_reduce, 90},
    [TN_OP_MATMUL] = {build_matmul, 90},
    [TN_OP_CONV] = {build_conv, 42},
    [TN_OP_CONV_BACKPROP_INPUT] = {build_conv, 42},
    [TN_OP_CONV_BACKPROP_WEIGHTS] = {build_conv, 42},
    [TN_OP_POOL] = {build_pool, 30},
    [TN_OP_POOL_BACKPROP] = {build_pool, 30},
    [TN_OP_NORM] = {build_norm, 42},
    [TN_OP_NORM_BACKPROP] = {build_norm_backprop, 42},
    [TN_OP_GATHER] = {build_gather, 24},
    [TN_OP_SCATTER_ADD] = {build_gather, 24},
    [TN_OP_SPARSE_AFFINE] = {build_sparse_affine, 30},
    [TN_OP_SPARSE_AFFINE_BACKPROP] = {build_sparse_affine, 30},
    [TN_OP_SOFTMAX_CROSSENTROPY] = {build_softmax_crossentropy, 42},
};

case_builder *builder_of(tn_op_kind kind)
{
    return op_cases[kind].build;
}

void list_suites(suite suites[SUITE_COUNT])
{
    *suites++ = (suite){"device", 14, .test = test_device_table};
    *suites++ = (suite){"buffer", 12, .test = test_buffer_table};
    *suites++ = (suite){"instructions", instruction_case_count(), .build = build_instruction,
                        .kind = TN_OP_MAP};
    *suites++ =
        (suite){"constants", constants_case_count(), .build = build_constants, .kind = TN_OP_MAP};
    for (tn_op_kind kind = 0; kind < TN_OP_CUSTOM; kind++)
        *suites++ = (suite){tn_op_name(kind), op_cases[kind].usual_count,
                            .build = op_cases[kind].build, .kind = kind};
}
