/* A dialect: everything that the generator needs to know about the language that it writes.
 *
 * Most differences between languages are macros in the dialect's prelude, so the kernel files and
 * the planners never see them. This struct holds the rest. A language of the C family needs only
 * `api_name`, `prelude_file` and `spellings`; every other field may be left zero. */
#pragma once

#include "program.h"
#include "text.h"

enum { GPU_MAX_SHARED_ARRAYS = 12 };

typedef struct gpu_shared_array {
    char type[32], name[32];
    int64_t count;
} gpu_shared_array;

/* A kernel that lacks only its entry point. */
typedef struct gpu_kernel_parts {
    const char *name; /* for the entry point, where the language lets it be chosen */
    const char *body; /* constants, operand functions and kernel files; it defines run(CONTEXT) */
    const char *call; /* the statements with which the entry point ends, which call `run` */
    uint32_t group_size;
    uint32_t buffer_count; /* the body refers to them as buffer0, buffer1 and so on */
    uint32_t size_count;   /* and to these ints as size0, size1 and so on */
    const gpu_shared_array *shared;
    uint32_t shared_count;
} gpu_kernel_parts;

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
    /* Appends a whole kernel: its body, and an entry point that gives it its buffers. The default
     * is gpu_write_c_kernel. */
    void (*write_kernel)(gpu_text *text, const gpu_target *target, const gpu_kernel_parts *kernel);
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
void gpu_write_c_kernel(gpu_text *text, const gpu_target *target, const gpu_kernel_parts *kernel);

static inline bool gpu_lacks_f64_function(const gpu_target *target, tn_code code)
{
    return target->dialect->lacks_f64_function && target->dialect->lacks_f64_function(code);
}
