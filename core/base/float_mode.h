/* Tenon computes with the default floating-point mode, whatever the calling thread has: rounding to
 * nearest, subnormal numbers kept, and no traps. All three libraries share this file. */
#pragma once

#include <fenv.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct float_mode {
    bool is_replaced;
    fenv_t callers;
} float_mode;

/* Saving the whole mode takes as long as a small op, so the control register is looked at first. */
static inline bool float_mode_is_default(void)
{
#if defined(__x86_64__)
    const unsigned exception_flags = 0x3f, all_traps_masked = 0x1f80;
    return (__builtin_ia32_stmxcsr() & ~exception_flags) == all_traps_masked;
#elif defined(__aarch64__)
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    return control == 0;
#elif defined(__arm__)
    const uint32_t flags = 0xf800009f; /* of comparisons, saturation and exceptions */
    uint32_t status;
    __asm__ volatile("vmrs %0, fpscr" : "=r"(status));
    return (status & ~flags) == 0;
#else
    return false;
#endif
}

static inline void float_mode_replace(float_mode *mode)
{
    mode->is_replaced = !float_mode_is_default();
    if (mode->is_replaced) {
        fegetenv(&mode->callers);
        fesetenv(FE_DFL_ENV);
    }
}

static inline void float_mode_restore(float_mode *mode)
{
    if (mode->is_replaced)
        fesetenv(&mode->callers);
}

/* Gives the rest of the block the default mode, and the caller its own again afterwards. */
#define USE_DEFAULT_FLOAT_MODE()                                                                   \
    float_mode callers_float_mode __attribute__((cleanup(float_mode_restore)));                    \
    float_mode_replace(&callers_float_mode)
