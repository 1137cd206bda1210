/* The routines for i64 values. */
#include <stdint.h>

typedef int64_t scalar;
typedef uint64_t unsigned_scalar;

#define SCALAR_BYTES 8
#define SCALAR_IS_FLOAT 0
#define SCALAR_LOWEST INT64_MIN
#define SCALAR_HIGHEST INT64_MAX
#define TABLE_NAME PER_ISA(i64)

#include "typed.h"
