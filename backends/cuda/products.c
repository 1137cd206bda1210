/* Large matrix products through cuBLASLt, which alone reaches all of the newest tensor cores'
 * speed.
 *
 * It takes matrices by columns, so a result that lies by rows is computed as its transpose. */
#include "device.h"

#include <stdlib.h>

enum {
    ALIGNMENT = 16,             /* bytes; it is slow on anything less */
    MOST_WORKSPACE = 32 << 20,  /* bytes */
    FIRST_WITH_WIDE_CORES = 90, /* the kit's kernels reach less than half of their rate */
    LEAST_SIDE = 16,
    /* From this depth on, those cores save more than a pass for the epilogue costs. */
    LEAST_DEPTH_FOR_A_PASS = 512,
};

/* Multiply-adds from which the library is quicker, and from which it repays a further kernel. */
static const double least_work = 0x1p27, least_f32_work = 0x1p32, least_work_for_a_pass = 0x1p30;

/* An operand's last two axes, as the library takes them. */
typedef struct matrix {
    tn_type type;
    uint32_t slot;
    int64_t offset;        /* in bytes */
    int64_t rows, columns; /* as it lies in memory */
    int64_t pitch, batch_stride;
    bool is_transposed;
} matrix;

enum { FIRST, SECOND, ADDEND, RESULT, MATRICES };

typedef struct product {
    matrix matrices[MATRICES];
    tn_gpu_epilogue epilogue;
    int32_t batch;
    cublasLtMatmulDesc_t description;
    cublasLtMatrixLayout_t layouts[MATRICES];
    cublasLtMatmulHeuristicResult_t choice;
} product;

/* ---- Which ops it takes --------------------------------------------------------------------- */

/* False unless the axes before the last two step evenly. */
static bool find_batch_stride(const tn_operand *operand, int64_t *stride)
{
    int64_t count = 1;
    *stride = 0;
    for (uint32_t axis = operand->rank - 2; axis-- > 0; count *= operand->shape[axis]) {
        if (operand->shape[axis] > 1 && count == 1)
            *stride = operand->strides[axis];
        if (operand->shape[axis] > 1 && operand->strides[axis] != *stride * count)
            return false;
    }
    return *stride >= 0;
}

/* With `swaps` the operand stands for its transpose. */
static bool read_matrix(const tn_operand *const *operands, uint32_t slot, bool swaps, matrix *found)
{
    const tn_operand *operand = operands[slot];
    uint32_t down = operand->rank - 2 + swaps, across = operand->rank - 1 - swaps;
    bool is_transposed = operand->strides[down] != 1;
    uint32_t inner = is_transposed ? across : down, outer = is_transposed ? down : across;
    int64_t size = (int64_t)tn_type_size(operand->type);
    *found = (matrix){operand->type,
                      slot,
                      operand->offset * size,
                      operand->shape[inner],
                      operand->shape[outer],
                      operand->strides[outer],
                      .is_transposed = is_transposed};
    return operand->strides[inner] == 1 && found->pitch >= found->rows &&
           found->pitch <= INT32_MAX && find_batch_stride(operand, &found->batch_stride) &&
           (found->offset | found->pitch * size | found->batch_stride * size) % ALIGNMENT == 0;
}

static bool lies_by_rows(const tn_operand *result)
{
    return result->strides[result->rank - 1] == 1;
}

static bool read_factors(const tn_op *op, bool swaps, product *found)
{
    return read_matrix(op->inputs, swaps, swaps, &found->matrices[FIRST]) &&
           read_matrix(op->inputs, !swaps, swaps, &found->matrices[SECOND]);
}

static bool takes_bias(const tn_operand *bias, const tn_operand *result, tn_type factors)
{
    return lies_by_rows(result) && bias->strides[bias->rank - 1] == 1 &&
           (bias->type == result->type || bias->type == factors) &&
           bias->offset * (int64_t)tn_type_size(bias->type) % ALIGNMENT == 0;
}

static bool read_product(const tn_op *op, product *found)
{
    tn_gpu_epilogue *epilogue = &found->epilogue;
    epilogue->size = sizeof *epilogue;
    /* The library's ReLU turns a NaN into 0. */
    if (!tn_gpu_match_epilogue(op, -1, epilogue) ||
        epilogue->activation != TN_GPU_ACTIVATION_NONE || epilogue->rounds_early)
        return false;
    const tn_operand *output = op->outputs[epilogue->output];
    matrix *result = &found->matrices[RESULT], *addend = &found->matrices[ADDEND];
    bool swaps = lies_by_rows(output);
    tn_type type = op->inputs[0]->type;
    if (!read_factors(op, swaps, found) || (output->type != type && output->type != TN_F32) ||
        !read_matrix(op->outputs, (uint32_t)epilogue->output, swaps, result) ||
        result->is_transposed ||
        (epilogue->bias >= 0 && !takes_bias(op->inputs[epilogue->bias], output, type)))
        return false;
    found->batch = (int32_t)(tn_operand_elements(output) / result->rows / result->columns);
    *addend = *result;
    return epilogue->addend < 0 ||
           (read_matrix(op->inputs, (uint32_t)epilogue->addend, swaps, addend) &&
            !addend->is_transposed && addend->type == result->type);
}

static int64_t depth_of(const tn_op *op)
{
    return op->inputs[0]->shape[op->inputs[0]->rank - 1];
}

static double work_of(const tn_op *op)
{
    return (double)tn_operand_elements(op->outputs[0]) * (double)depth_of(op);
}

static bool uses_tensor_cores(const cuda_device *device, const tn_op *op)
{
    return device->has_matrices &&
           (op->inputs[0]->type != TN_F32 || op->precision == TN_PRECISION_HALF);
}

/* The kit's split precision is quicker than any f32 of the library's. */
static bool is_worth_a_call(const cuda_device *device, const tn_op *op)
{
    if (op->kind != TN_OP_MATMUL || !device->uses_libraries || op->inputs[0]->expr ||
        tn_type_widen(op->inputs[0]->type) != TN_F32)
        return false;
    const tn_operand *c = op->outputs[0];
    bool is_plain_f32 = c->type == TN_F32 && op->precision == TN_PRECISION_FULL;
    return (is_plain_f32 || uses_tensor_cores(device, op)) &&
           work_of(op) >= (is_plain_f32 ? least_f32_work : least_work) &&
           c->shape[c->rank - 2] >= LEAST_SIDE && c->shape[c->rank - 1] >= LEAST_SIDE &&
           depth_of(op) >= LEAST_SIDE && tn_operand_elements(c) <= INT32_MAX;
}

/* Whether the plain product and a map would be quicker than the kit's kernel with the epilogue. */
static bool is_worth_a_pass(const cuda_device *device, const tn_op *op)
{
    const tn_operand *c = op->outputs[0];
    return c->expr && c->type != TN_F32 && device->architecture >= FIRST_WITH_WIDE_CORES &&
           depth_of(op) >= LEAST_DEPTH_FOR_A_PASS && work_of(op) >= least_work_for_a_pass &&
           c->shape[c->rank - 1] * 2 % ALIGNMENT == 0 && read_factors(op, true, &(product){0});
}

/* ---- Describing one ------------------------------------------------------------------------- */

#define BLAS_TRY(function, ...)                                                                    \
    do {                                                                                           \
        cublasStatus_t blas_status = nvidia.function(__VA_ARGS__);                                 \
        if (blas_status != CUBLAS_STATUS_SUCCESS)                                                  \
            return blas_status;                                                                    \
    } while (0)
#define BLAS_SET(function, owner, attribute, type, value)                                          \
    BLAS_TRY(function##SetAttribute, owner, attribute, &(type){value}, sizeof(type))

static cudaDataType_t data_type(tn_type type)
{
    return type == TN_F32 ? CUDA_R_32F : type == TN_F16 ? CUDA_R_16F : CUDA_R_16BF;
}

static cublasStatus_t describe_layout(const matrix *from, int32_t batch,
                                      cublasLtMatrixLayout_t *layout)
{
    BLAS_TRY(cublasLtMatrixLayoutCreate, layout, data_type(from->type), (uint64_t)from->rows,
             (uint64_t)from->columns, from->pitch);
    BLAS_SET(cublasLtMatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t, batch);
    BLAS_SET(cublasLtMatrixLayout, *layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, int64_t,
             from->batch_stride);
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t describe(const tn_op *op, product *made)
{
    bool rounds = op->inputs[0]->type == TN_F32 && op->precision == TN_PRECISION_HALF;
    BLAS_TRY(cublasLtMatmulDescCreate, &made->description,
             rounds ? CUBLAS_COMPUTE_32F_FAST_16F : CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulDesc_t description = made->description;
    for (int i = FIRST; i <= SECOND; i++)
        BLAS_SET(cublasLtMatmulDesc, description,
                 i == FIRST ? CUBLASLT_MATMUL_DESC_TRANSA : CUBLASLT_MATMUL_DESC_TRANSB, int32_t,
                 made->matrices[i].is_transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    if (made->epilogue.bias >= 0) {
        BLAS_SET(cublasLtMatmulDesc, description, CUBLASLT_MATMUL_DESC_EPILOGUE, uint32_t,
                 CUBLASLT_EPILOGUE_BIAS);
        BLAS_SET(cublasLtMatmulDesc, description, CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE, int32_t,
                 data_type(op->inputs[made->epilogue.bias]->type));
        /* For now only its alignment counts. */
        BLAS_SET(cublasLtMatmulDesc, description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, CUdeviceptr,
                 ALIGNMENT);
    }
    for (int i = 0; i < MATRICES; i++) {
        cublasStatus_t status = describe_layout(&made->matrices[i], made->batch, &made->layouts[i]);
        if (status != CUBLAS_STATUS_SUCCESS)
            return status;
    }
    return CUBLAS_STATUS_SUCCESS;
}

static cublasStatus_t choose(const cuda_device *device, const tn_op *op, product *made,
                             cublasLtMatmulPreference_t wishes)
{
    static const cublasLtMatmulPreferenceAttributes_t alignments[] = {
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES};
    for (int i = 0; i < MATRICES; i++)
        BLAS_SET(cublasLtMatmulPreference, wishes, alignments[i], uint32_t, ALIGNMENT);
    BLAS_SET(cublasLtMatmulPreference, wishes, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t,
             MOST_WORKSPACE);
    /* Parts of a sum are added in f32, and in a fixed order. */
    BLAS_SET(cublasLtMatmulPreference, wishes, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t,
             CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
    if (!uses_tensor_cores(device, op)) /* whatever the environment says about TF32 */
        BLAS_SET(cublasLtMatmulPreference, wishes, CUBLASLT_MATMUL_PREF_IMPL_MASK, uint64_t,
                 ~(CUBLASLT_NUMERICAL_IMPL_FLAGS_TENSOR_OP_MASK |
                   CUBLASLT_NUMERICAL_IMPL_FLAGS_INPUT_TF32));
    int count = 0;
    const cublasLtMatrixLayout_t *layouts = made->layouts;
    BLAS_TRY(cublasLtMatmulAlgoGetHeuristic, device->blas, made->description, layouts[FIRST],
             layouts[SECOND], layouts[ADDEND], layouts[RESULT], wishes, 1, &made->choice, &count);
    return count ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_NOT_SUPPORTED;
}

static cublasStatus_t prepare(cuda_device *device, const tn_op *op, product *made)
{
    if (!device->blas)
        BLAS_TRY(cublasLtCreate, &device->blas);
    cublasLtMatmulPreference_t wishes;
    BLAS_TRY(cublasLtMatmulPreferenceCreate, &wishes);
    cublasStatus_t status = describe(op, made);
    if (status == CUBLAS_STATUS_SUCCESS)
        status = choose(device, op, made, wishes);
    nvidia.cublasLtMatmulPreferenceDestroy(wishes);
    return status;
}

/* ---- The driver's slots --------------------------------------------------------------------- */

tn_status cuda_prepare_product(void *handle, const tn_op *op, tn_gpu_call *call)
{
    cuda_device *device = handle;
    product found = {0};
    if (!is_worth_a_call(device, op) || cuda_load_library(CUDA_BLAS))
        return TN_NOT_FOUND;
    if (!read_product(op, &found))
        return is_worth_a_pass(device, op)
                   ? plugin_host->fail(TN_UNSUPPORTED, "cuBLASLt and a map are quicker")
                   : TN_NOT_FOUND;
    if (!call)
        return TN_OK;
    product *made = malloc(sizeof *made);
    if (!made)
        return no_host_memory();
    *made = found;
    cuda_enter(device);
    cublasStatus_t status = prepare(device, op, made);
    cuda_leave(CUDA_SUCCESS);
    if (status != CUBLAS_STATUS_SUCCESS) {
        plugin_host->log(TN_LOG_DEBUG, "cuda: cuBLASLt leaves a product to us (status %d)", status);
        cuda_release_product(device, made);
        return TN_NOT_FOUND;
    }
    call->state = made;
    call->scratch_size = made->choice.workspaceSize;
    call->name = "cuBLASLt";
    return TN_OK;
}

void cuda_release_product(void *handle, void *state)
{
    (void)handle;
    product *made = state;
    for (int i = 0; i < MATRICES && made->layouts[i]; i++)
        nvidia.cublasLtMatrixLayoutDestroy(made->layouts[i]);
    if (made->description)
        nvidia.cublasLtMatmulDescDestroy(made->description);
    free(made);
}

static void *pointer_to(tn_gpu_address address, int64_t offset)
{
    return address.memory ? (char *)address.memory + address.offset + offset : NULL;
}

static cublasStatus_t multiply(cuda_device *device, const tn_gpu_command *command)
{
    const product *made = command->state;
    const tn_gpu_epilogue *epilogue = &made->epilogue;
    void *at[MATRICES];
    for (int i = 0; i < MATRICES; i++) {
        bool is_output = i == RESULT || (i == ADDEND && epilogue->addend < 0);
        at[i] = pointer_to((is_output ? command->outputs : command->inputs)[made->matrices[i].slot],
                           made->matrices[i].offset);
    }
    if (epilogue->bias >= 0) {
        const tn_operand *bias = command->op->inputs[epilogue->bias];
        BLAS_SET(cublasLtMatmulDesc, made->description, CUBLASLT_MATMUL_DESC_BIAS_POINTER, void *,
                 pointer_to(command->inputs[epilogue->bias],
                            bias->offset * (int64_t)tn_type_size(bias->type)));
    }
    const float alpha = (float)epilogue->alpha, beta = (float)epilogue->beta;
    const cublasLtMatrixLayout_t *layouts = made->layouts;
    return nvidia.cublasLtMatmul(device->blas, made->description, &alpha, at[FIRST], layouts[FIRST],
                                 at[SECOND], layouts[SECOND], &beta, at[ADDEND], layouts[ADDEND],
                                 at[RESULT], layouts[RESULT], &made->choice.algo,
                                 pointer_to(command->scratch, 0), made->choice.workspaceSize,
                                 cuda_enqueue(device));
}

tn_status cuda_launch_product(cuda_device *device, const tn_gpu_command *command)
{
    cuda_enter(device);
    cublasStatus_t status = multiply(device, command);
    cuda_leave(CUDA_SUCCESS);
    if (status == CUBLAS_STATUS_SUCCESS)
        return TN_OK;
    return plugin_host->fail(TN_LAUNCH_FAILED, "cuBLASLt failed (cublasLtMatmul gave %d)", status);
}
