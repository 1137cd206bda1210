/* The multiply-add of products, which on ARMv7 needs care.
 *
 * There NEON takes subnormal operands and results for zero, so GCC computes vectors of floats lane
 * by lane in the VFP unit, which is exact. Clang does not, and so cannot build for ARMv7. Only f32
 * products ask for NEON. It raises a flag whenever it flushes a number, and they then leave that
 * part of their work to the routines of VFP, which otherwise give the same bits. */
#pragma once

#include "vector.h"

#if defined(__arm__) && defined(__ARM_NEON) && SCALAR_IS_FLOAT && SCALAR_BYTES == 4
#define MAY_FLUSH true
#define EXACT_ROUTINES f32_vfp
extern const typed_routines f32_vfp;

enum { FLUSHED_RESULT = 1 << 3, FLUSHED_OPERAND = 1 << 7 };

INLINE uint32_t status_register(void)
{
    uint32_t bits;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(bits) : : "memory");
    return bits;
}

/* Goes before the operands are loaded. */
INLINE void watch_for_flushes(void)
{
    const uint32_t bits = status_register(), cleared = bits & ~(FLUSHED_RESULT | FLUSHED_OPERAND);
    if (cleared != bits)
        __asm__ volatile("vmsr fpscr, %0" : : "r"(cleared) : "memory");
}

INLINE vector multiply_add(vector sum, vector a, vector b)
{
    return (vector)vmlaq_f32((float32x4_t)sum, (float32x4_t)a, (float32x4_t)b);
}

/* Keeps the compiler from computing a sum after has_flushed has looked. The copy frees the loop
 * before it to use the half of the registers that VFP's f32 instructions cannot reach. */
INLINE void complete_sums(vector *sums, const int count)
{
    UNROLLED
    for (int i = 0; i < count; i++) {
        vector copy;
        __asm__ volatile("vmov %q0, %q1" : "=w"(copy) : "w"(sums[i]));
        sums[i] = copy;
    }
}

INLINE bool has_flushed(void)
{
    return status_register() & (FLUSHED_RESULT | FLUSHED_OPERAND);
}
#else
#define MAY_FLUSH false
#define EXACT_ROUTINES TABLE_NAME
#define watch_for_flushes() (void)0
#define multiply_add(sum, a, b) ((sum) + (a) * (b))
#define complete_sums(sums, count) (void)0
#define has_flushed() false
#endif
