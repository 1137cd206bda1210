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

/* A grid of several axes may have more groups than were asked for. Those must do nothing. */
static const char *call_of(const gpu_draft *draft)
{
    if (!gpu_is_folded(&draft->dispatch))
        return "    run(PASS);\n";
    return "    if (group_index() >= GROUP_COUNT)\n        return;\n    run(PASS);\n";
}

static char *wrap(const gpu_target *target, const gpu_draft *draft, const char *body,
                  const char *entry)
{
    gpu_kernel_parts kernel = {.name = entry,
                               .body = body,
                               .call = call_of(draft),
                               .group_size = draft->dispatch.group_size,
                               .buffer_count = draft->dispatch.argument_count,
                               .size_count = draft->dispatch.size_count,
                               .shared = draft->shared,
                               .shared_count = draft->shared_count};
    gpu_text text = {0};
    if (target->dialect->write_kernel)
        target->dialect->write_kernel(&text, target, &kernel);
    else
        gpu_write_c_kernel(&text, target, &kernel);
    return gpu_text_take(&text);
}

bool gpu_wrap(const gpu_target *target, gpu_draft *draft, const char *body)
{
    gpu_dispatch *dispatch = &draft->dispatch;
    char *unnamed = wrap(target, draft, body, draft->name);
    if (!unnamed)
        return false;
    snprintf(dispatch->entry, sizeof dispatch->entry, "%s_%016" PRIx64, draft->name,
             (uint64_t)XXH64(unnamed, strlen(unnamed), 0));
    free(unnamed);
    dispatch->source = wrap(target, draft, body, dispatch->entry);
    return dispatch->source != NULL;
}
