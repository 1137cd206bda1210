/* The routines for f64 values. */
typedef double scalar;

#define SCALAR_BYTES 8
#define SCALAR_IS_FLOAT 1
#define SCALAR_LOWEST (-__builtin_inf())
#define SCALAR_HIGHEST __builtin_inf()
#define LIBM_SUFFIX
#define TABLE_NAME PER_ISA(f64)

#include "typed.h"
