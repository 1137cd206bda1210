/* Everything that calls OpenBLAS. */
#include "blas.h"

#include <cblas.h>
#include <dlfcn.h>
#include <limits.h>
#include <sched.h>
#include <strings.h>

enum { SMALLEST_SIDE = 16 }; /* a thinner product does not repay OpenBLAS's packing */

/* NULL until OpenBLAS is loaded, and if it is not installed. */
static __typeof__(cblas_sgemm) *multiply_f32;
static __typeof__(cblas_dgemm) *multiply_f64;
/* An OpenBLAS built with OpenMP goes by the calling thread's own count. NULL for other builds. */
static int (*get_openmp_threads)(void);
static void (*set_openmp_threads)(int);

/* Gives the count before. */
static int swap_openmp_threads(int count)
{
    int before = get_openmp_threads ? get_openmp_threads() : count;
    if (set_openmp_threads)
        set_openmp_threads(count);
    return before;
}

#define LIBRARY "libopenblas.so.0"
#define SYMBOL(library, name) ((__typeof__(name) *)dlsym(library, #name))

static void check_processor(void *library)
{
#ifdef __x86_64__
    if (strcasecmp(SYMBOL(library, openblas_get_corename)(), "Prescott") == 0 &&
        __builtin_cpu_supports("avx2"))
        host->log(TN_LOG_WARNING,
                  "OpenBLAS takes this processor for a Prescott, which slows f64 matrix products; "
                  "set OPENBLAS_CORETYPE=%s",
                  __builtin_cpu_supports("avx512vl") ? "SkylakeX" : "Haswell");
#else
    (void)library;
#endif
}

/* As it loads, OpenBLAS starts a thread for each core that the loading thread may use, and ends the
 * process if one does not start. We use none of them, so it is shown a single core. */
static void *open_on_one_core(void)
{
    cpu_set_t all[MOST_CORES / CPU_SETSIZE], one[MOST_CORES / CPU_SETSIZE] = {0};
    CPU_SET_S(sched_getcpu(), sizeof one, one);
    if (sched_getaffinity(0, sizeof all, all) != 0 || sched_setaffinity(0, sizeof one, one) != 0)
        return NULL;
    void *library = dlopen(LIBRARY, RTLD_NOW);
    sched_setaffinity(0, sizeof all, all);
    return library;
}

/* OpenBLAS calls its own functions through the linker. It would reach those of another build whose
 * symbols are global, such as NumPy's with 64-bit indices, and crash. */
static bool would_clash(void)
{
    void *global = dlsym(RTLD_DEFAULT, "dgemm_nn");
    void *loaded = dlopen(LIBRARY, RTLD_NOW | RTLD_NOLOAD);
    return global && (!loaded || dlsym(loaded, "dgemm_nn") != global);
}

static void load_openblas(void)
{
    void *library = would_clash() ? NULL : open_on_one_core();
    if (!library) {
        host->log(TN_LOG_INFO,
                  "OpenBLAS cannot be loaded, so cpu uses its own products throughout");
        return;
    }
    get_openmp_threads = (int (*)(void))dlsym(library, "omp_get_max_threads");
    set_openmp_threads = (void (*)(int))dlsym(library, "omp_set_num_threads");
    int threads = swap_openmp_threads(1);
    SYMBOL(library, openblas_set_num_threads)(1); /* the application may have loaded it before */
    swap_openmp_threads(threads);
    check_processor(library);
    multiply_f32 = SYMBOL(library, cblas_sgemm);
    multiply_f64 = SYMBOL(library, cblas_dgemm);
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

bool blas_accepts(const cpu_product *product)
{
    const cpu_matrix *left = &product->left.matrix, *right = &product->right.matrix;
    bool preferred =
        left->type == TN_F64 || (left->type == TN_F32 && !product->typed->outruns_blas);
    int64_t side = smaller(view_size(&left->rows), view_size(&right->columns));
    if (!preferred || smaller(side, product->depth) < SMALLEST_SIDE || !layout_of(left).pitch ||
        !layout_of(right).pitch)
        return false;
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_openblas);
    return multiply_f32 && multiply_f64;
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
    int threads = swap_openmp_threads(1);
    if (product->left.matrix.type == TN_F64)
        multiply_f64(CblasRowMajor, a.transpose, b.transpose, rows, width, depth, 1, left,
                     (int)a.pitch, right, (int)b.pitch, 0, target.data, (int)target.pitch);
    else
        multiply_f32(CblasRowMajor, a.transpose, b.transpose, rows, width, depth, 1, left,
                     (int)a.pitch, right, (int)b.pitch, 0, target.data, (int)target.pitch);
    swap_openmp_threads(threads);
}
