/* The routines for i32 values. */
#include <stdint.h>

typedef int32_t scalar;
typedef uint32_t unsigned_scalar;

#define SCALAR_BYTES 4
#define SCALAR_IS_FLOAT 0
#define SCALAR_LOWEST INT32_MIN
#define SCALAR_HIGHEST INT32_MAX
#define TABLE_NAME PER_ISA(i32)

#include "typed.h"
