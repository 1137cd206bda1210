/* Tiles of plain matrix products through OpenBLAS, one thread to a call. */
#pragma once

#include "product.h"

void blas_describe(char *text, size_t size);
/* Warns if OpenBLAS runs its oldest kernels on a processor that could run better ones. */
void blas_check_processor(void);

/* Whether OpenBLAS can compute the product, and is the better choice for it. If so, limits
 * OpenBLAS to one thread. */
bool blas_accepts(const cpu_product *product);
/* Sums one tile over the depth from `start` to `end`. */
void blas_multiply(const cpu_product *product, const void *left, const void *right, region area,
                   int64_t start, int64_t end, tile target);
