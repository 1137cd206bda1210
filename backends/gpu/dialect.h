/* Asking the dialect. Most differences between languages are macros in its prelude, so the kernel
 * files and the planners never see them. */
#pragma once

#include "program.h"
#include "text.h"

/* Writes a kernel in a language of the C family, by the dialect's spellings. Any number of kernels
 * with different names can be compiled as one program. */
void gpu_write_c_kernel(gpu_text *text, const tn_gpu_dialect *spellings,
                        const gpu_dispatch *kernel);

/* The statements that call `run`. A grid of several axes may have more groups than were asked for,
 * and those must do nothing. */
static inline const char *gpu_call_of(const gpu_dispatch *kernel)
{
    return gpu_is_folded(kernel)
               ? "    if (group_index() >= GROUP_COUNT)\n        return;\n    run(PASS);\n"
               : "    run(PASS);\n";
}

static inline bool gpu_lacks_f64_function(const gpu_target *target, tn_code code)
{
    return target->dialect->lacks_f64_function && target->dialect->lacks_f64_function(code);
}
