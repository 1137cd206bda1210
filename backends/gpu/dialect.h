/* A dialect: everything that the generator needs to know about the language that it writes.
 *
 * Most differences between languages are macros in the dialect's prelude, so the kernel files and
 * the planners never see them. This struct holds the rest. A language of the C family needs only
 * `api_name`, `prelude_file` and `spellings`; every other field may be left zero. */
#pragma once

#include "program.h"
#include "text.h"

/* The words that the generator writes itself. Each ends with any space that must follow it. A
 * dialect with a `write_kernel` of its own needs only `shared_array`. */
typedef struct gpu_spellings {
    const char *shared_array;   /* qualifies the declaration of an array in shared memory */
    const char *shared_pointer; /* qualifies a parameter that points to such an array */
    const char *buffer_pointer; /* the type of a pointer to bytes of device memory */
    const char *no_alias;       /* C's `restrict` */
    const char *buffer_offset;  /* an unsigned type of 64 bits */
    /* An entry point's declaration up to its name, with the group size between the two parts. */
    const char *entry_before_size, *entry_after_size;
} gpu_spellings;

struct gpu_dialect {
    const char *api_name; /* for messages that say why an op is refused */
    /* The embedded file that defines the names listed in kernels/gpu/README.md. */
    const char *prelude_file;
    gpu_spellings spellings;

    /* Text that must come before everything else, such as a version directive. */
    const char *first_line;
    /* An embedded file of maths functions that are built on numbers.kernel, and so must follow it.
     * Without one, the prelude defines them. */
    const char *maths_file;
    /* Appends a whole kernel: its body, and an entry point that gives it its arguments and ends
     * with gpu_call_of. The default is gpu_write_c_kernel. */
    void (*write_kernel)(gpu_text *text, const gpu_target *target, const gpu_dispatch *kernel);
    /* Shared arrays are declared in the body, at file scope. Otherwise write_kernel does it. */
    bool has_file_scope_shared;

    /* Whether the prelude lacks the f64 form of an instruction. By default it has them all. */
    bool (*lacks_f64_function)(tn_code code);
    /* A driver may compute byte offsets in 32 bits, so an operand may span only 4 GiB. */
    bool has_32bit_offsets;
    /* A multiprocessor's shared memory, estimated as a multiple of the limit that the API reports
     * for one group. The default is 1. */
    uint32_t shared_memory_multiple;
    /* Its compilers give a kernel fewer registers where that lets one more group be resident. */
    bool saves_registers;
};

/* Writes a kernel in a language of the C family, by the dialect's spellings. Buffer i is parameters
 * 2i, a pointer, and 2i + 1, a byte offset. The sizes, if any, follow as one struct of ints. Any
 * number of kernels with different names can be compiled as one program. */
void gpu_write_c_kernel(gpu_text *text, const gpu_target *target, const gpu_dispatch *kernel);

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
