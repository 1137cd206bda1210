/* Puts together what a driver compiles, in the target's dialect: the prelude, and each kernel with
 * its entry point. */
#include "generator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static void append_integers(gpu_text *text, const char *type, int bits)
{
    gpu_text_append(text, "#define SIGNED %s\n#define UNSIGNED u%s\n#define BITS %d\n%s", type,
                    type, bits, gpu_file_content("integers.kernel"));
    gpu_text_append(text, "#undef SIGNED\n#undef UNSIGNED\n#undef BITS\n");
}

char *gpu_prelude(const gpu_target *target)
{
    const gpu_dialect *dialect = target->dialect;
    gpu_text text = {0};
    if (dialect->first_line)
        gpu_text_append(&text, "%s", dialect->first_line);
    gpu_text_append(&text,
                    "#define SUBGROUP_SIZE %u\n#define HAS_8BIT_STORAGE %d\n"
                    "#define HAS_16BIT_STORAGE %d\n#define HAS_I64 %d\n#define HAS_F64 %d\n"
                    "#define HAS_I64_ATOMICS %d\n#define HAS_F32_ATOMIC_ADD %d\n",
                    target->subgroup_size, target->has_8bit_storage, target->has_16bit_storage,
                    target->has_i64, target->has_f64, target->has_i64_atomics,
                    target->has_f32_atomic_add);
    gpu_text_append(&text, "#define IS_SOFTWARE %d\n#define KEEPS_SPECIALS %d\n",
                    target->is_software, target->keeps_specials);
    gpu_text_append(&text, "%s", gpu_file_content(dialect->prelude_file));
    gpu_text_append(&text, "%s", gpu_file_content("numbers.kernel"));
    append_integers(&text, "int", 32);
    if (target->has_i64)
        append_integers(&text, "int64_t", 64);
    if (dialect->maths_file)
        gpu_text_append(&text, "%s", gpu_file_content(dialect->maths_file));
    return gpu_text_take(&text);
}

char *gpu_source_of(const gpu_target *target, const gpu_dispatch *dispatch)
{
    gpu_text text = {0};
    (target->dialect->write_kernel ? target->dialect->write_kernel
                                   : gpu_write_c_kernel)(&text, target, dispatch);
    return gpu_text_take(&text);
}

void gpu_finish_draft(gpu_draft *draft, char *body)
{
    gpu_dispatch *dispatch = &draft->dispatch;
    int64_t counts[2 + GPU_MAX_SHARED_ARRAYS] = {dispatch->argument_count, dispatch->size_count};
    for (uint32_t i = 0; i < dispatch->shared_count; i++)
        counts[2 + i] = dispatch->shared[i].count;
    uint64_t hash = XXH3_64bits_withSeed(body, strlen(body), XXH3_64bits(counts, sizeof counts));
    snprintf(dispatch->entry, sizeof dispatch->entry, "%s_%016" PRIx64, draft->name, hash);
    dispatch->body = body;
}
