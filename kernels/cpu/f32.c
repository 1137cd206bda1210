/* The routines for f32 values. */
typedef float scalar;

#define SCALAR_BYTES 4
#define SCALAR_IS_FLOAT 1
#define SCALAR_LOWEST (-__builtin_inff())
#define SCALAR_HIGHEST __builtin_inff()
#define LIBM_SUFFIX f
#define TABLE_NAME PER_ISA(f32)

#include "typed.h"
