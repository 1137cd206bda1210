/* Everything that calls OpenBLAS. */
#include "blas.h"

#include <cblas.h>
#include <limits.h>
#include <stdio.h>
#include <strings.h>

enum { SMALLEST_SIDE = 16 }; /* a thinner product does not repay OpenBLAS's packing */

void blas_describe(char *text, size_t size)
{
    snprintf(text, size, "%s", openblas_get_config());
}

void blas_check_processor(void)
{
#ifdef __x86_64__
    if (strcasecmp(openblas_get_corename(), "Prescott") == 0 && __builtin_cpu_supports("avx2"))
        host->log(TN_LOG_WARNING,
                  "OpenBLAS takes this processor for a Prescott, which slows f64 matrix products; "
                  "set OPENBLAS_CORETYPE=%s",
                  __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell");
#endif
}

typedef struct blas_layout {
    CBLAS_TRANSPOSE transpose;
    int64_t pitch; /* 0 if OpenBLAS cannot address the matrix */
} blas_layout;

static blas_layout layout_of(const cpu_matrix *matrix)
{
    const cpu_view *rows = &matrix->rows, *columns = &matrix->columns;
    bool by_rows = view_is_dense(columns);
    const cpu_view *inner = by_rows ? columns : rows, *outer = by_rows ? rows : columns;
    bool fits = view_is_dense(inner) && outer->rank == 1 && outer->strides[0] >= inner->sizes[0] &&
                outer->strides[0] <= INT_MAX && outer->sizes[0] <= INT_MAX;
    return (blas_layout){by_rows ? CblasNoTrans : CblasTrans, fits ? outer->strides[0] : 0};
}

static void use_one_thread(void)
{
    openblas_set_num_threads(1);
}

bool blas_accepts(const cpu_product *product)
{
    const cpu_matrix *left = &product->left.matrix, *right = &product->right.matrix;
    /* With AVX2 and AVX-512 the f32 micro-kernel is the faster one. */
    bool preferred = left->type == TN_F64 || (left->type == TN_F32 && product->typed->lanes < 8);
    int64_t side = smaller(view_size(&left->rows), view_size(&right->columns));
    if (!preferred || smaller(side, product->depth) < SMALLEST_SIDE || !layout_of(left).pitch ||
        !layout_of(right).pitch)
        return false;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, use_one_thread);
    return true;
}

static const void *corner_of(const cpu_matrix *matrix, const void *base, int64_t row,
                             int64_t column)
{
    return element_at(base, matrix->type,
                      matrix->offset + view_offset(&matrix->rows, row) +
                          view_offset(&matrix->columns, column));
}

void blas_multiply(const cpu_product *product, const void *left, const void *right, region area,
                   int64_t start, int64_t end, tile target)
{
    blas_layout a = layout_of(&product->left.matrix), b = layout_of(&product->right.matrix);
    left = corner_of(&product->left.matrix, left, area.row, start);
    right = corner_of(&product->right.matrix, right, start, area.column);
    int rows = (int)area.rows, width = (int)area.width, depth = (int)(end - start);
    if (product->left.matrix.type == TN_F64)
        cblas_dgemm(CblasRowMajor, a.transpose, b.transpose, rows, width, depth, 1, left,
                    (int)a.pitch, right, (int)b.pitch, 0, target.data, (int)target.pitch);
    else
        cblas_sgemm(CblasRowMajor, a.transpose, b.transpose, rows, width, depth, 1, left,
                    (int)a.pitch, right, (int)b.pitch, 0, target.data, (int)target.pitch);
}
