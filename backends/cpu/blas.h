/* Tiles of plain matrix products through OpenBLAS, one thread to a call. */
#pragma once

#include "product.h"

/* Whether OpenBLAS can compute the product, and is the better choice for it. The first
 * such product loads OpenBLAS, and limits it to one thread. */
bool blas_accepts(const cpu_product *product);
/* Sums one tile over the depth from `start` to `end`. */
void blas_multiply(const cpu_product *product, const void *left, const void *right, region area,
                   int64_t start, int64_t end, tile target);
