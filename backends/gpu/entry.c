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

char *gpu_prelude(const gpu_target *target, const char *heading)
{
    const tn_gpu_dialect *dialect = target->dialect;
    gpu_text text = {0};
    if (heading)
        gpu_text_append(&text, "%s\n", heading);
    gpu_text_append(&text,
                    "#define SUBGROUP_SIZE %u\n#define HAS_8BIT_STORAGE %d\n"
                    "#define HAS_16BIT_STORAGE %d\n#define HAS_I64 %d\n#define HAS_F64 %d\n"
                    "#define HAS_I64_ATOMICS %d\n#define HAS_F32_ATOMIC_ADD %d\n",
                    target->subgroup_size, target->has_8bit_storage, target->has_16bit_storage,
                    target->has_i64, target->has_f64, target->has_i64_atomics,
                    target->has_f32_atomic_add);
    gpu_text_append(&text, "#define IS_SOFTWARE %d\n%s\n%s%s", target->is_software,
                    dialect->prelude, gpu_file_content("defaults.kernel"),
                    gpu_file_content("numbers.kernel"));
    append_integers(&text, "int", 32);
    if (target->has_i64)
        append_integers(&text, "int64_t", 64);
    gpu_text_append(&text, "%s%s\n", gpu_file_content("maths.kernel"), dialect->postlude);
    return gpu_text_take(&text);
}

static char *ask_dialect(const tn_gpu_dialect *dialect, const gpu_dispatch *dispatch, void *device)
{
    tn_gpu_shared_array arrays[GPU_MAX_SHARED_ARRAYS];
    const tn_gpu_shared_array *shared[GPU_MAX_SHARED_ARRAYS];
    for (uint32_t i = 0; i < dispatch->shared_count; i++) {
        const gpu_shared_array *own = &dispatch->shared[i];
        arrays[i] =
            (tn_gpu_shared_array){sizeof arrays[i], own->offset, own->type, own->name, own->count};
        shared[i] = &arrays[i];
    }
    tn_gpu_kernel_parts parts = {.size = sizeof parts,
                                 .group_size = dispatch->group_size,
                                 .entry = dispatch->entry,
                                 .body = dispatch->body,
                                 .call = gpu_call_of(dispatch),
                                 .buffer_count = dispatch->argument_count,
                                 .size_count = dispatch->size_count,
                                 .shared_count = dispatch->shared_count,
                                 .shared_bytes = dispatch->shared_bytes,
                                 .shared = shared};
    char *source = NULL;
    size_t length;
    FILE *stream = open_memstream(&source, &length);
    if (!stream)
        return NULL;
    dialect->write_kernel(device, &parts, stream);
    bool is_whole = !ferror(stream);
    if (fclose(stream) == 0 && is_whole)
        return source;
    free(source);
    return NULL;
}

char *gpu_source_of(const gpu_target *target, const gpu_dispatch *dispatch, void *device)
{
    if (target->dialect->write_kernel)
        return ask_dialect(target->dialect, dispatch, device);
    gpu_text text = {0};
    gpu_write_c_kernel(&text, target->dialect, dispatch);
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
    dispatch->shared_bytes = (uint32_t)draft->shared_bytes;
}
