/* The text around a kernel that differs between the languages: the prelude, the way buffers and
 * shared memory reach it, and its entry point. */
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
    bool glsl = target->language == GPU_GLSL;
    gpu_text text = {0};
    if (glsl)
        gpu_text_append(&text, "#version 460\n");
    gpu_text_append(&text,
                    "#define SUBGROUP_SIZE %u\n#define HAS_8BIT_STORAGE %d\n"
                    "#define HAS_16BIT_STORAGE %d\n#define HAS_I64 %d\n#define HAS_F64 %d\n"
                    "#define HAS_I64_ATOMICS %d\n#define HAS_F32_ATOMIC_ADD %d\n",
                    target->subgroup_size, target->has_8bit_storage, target->has_16bit_storage,
                    target->has_i64, target->has_f64, target->has_i64_atomics,
                    target->has_f32_atomic_add);
    gpu_text_append(&text, "#define IS_SOFTWARE %d\n#define KEEPS_SPECIALS %d\n",
                    target->is_software, target->keeps_specials);
    gpu_text_append(&text, "%s", gpu_file_content(glsl ? "prelude.glsl" : "prelude.cl"));
    gpu_text_append(&text, "%s", gpu_file_content("numbers.kernel"));
    append_integers(&text, "int", 32);
    if (target->has_i64)
        append_integers(&text, "int64_t", 64);
    if (glsl)
        gpu_text_append(&text, "%s", gpu_file_content("maths.glsl"));
    return gpu_text_take(&text);
}

static void append_spare_group_test(gpu_text *text, const gpu_draft *draft)
{
    const uint32_t *counts = draft->dispatch.group_count;
    if ((int64_t)counts[0] * counts[1] * counts[2] != draft->groups)
        gpu_text_append(text, "    if (group_index() >= GROUP_COUNT)\n        return;\n");
}

/* ---- GLSL ----------------------------------------------------------------------------------- */

static void wrap_glsl(gpu_text *text, const gpu_target *target, const gpu_draft *draft,
                      const char *body)
{
    uint32_t count = draft->dispatch.argument_count;
    uint32_t direct = count > target->push_addresses ? target->push_addresses - 1 : count;
    gpu_text_append(text, "layout(local_size_x = %u) in;\n", draft->dispatch.group_size);
    gpu_text_append(text, "layout(push_constant) uniform arguments { uvec2 addresses[%u]; };\n",
                    direct < count ? direct + 1 : count);
    for (uint32_t i = 0; i < count; i++) {
        if (i < direct)
            gpu_text_append(text, "#define buffer%u addresses[%u]\n", i, i);
        else
            gpu_text_append(text, "#define buffer%u READ(uint2, addresses[%u], %u)\n", i, direct,
                            i - direct);
    }
    gpu_text_append(text, "%s\nvoid main()\n{\n", body);
    append_spare_group_test(text, draft);
    gpu_text_append(text, "    run(PASS);\n}\n");
}

/* ---- OpenCL C ------------------------------------------------------------------------------- */

static const char identifier_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_";

/* The name of the function or struct that a line declares, or NULL. */
static const char *declared_name(const char *line)
{
    if (strncmp(line, "STRUCT(", 7) == 0)
        return line + 7;
    if (strncmp(line, "FUNCTION ", 9) != 0)
        return NULL;
    const char *name = line + strcspn(line, "(");
    while (strchr(identifier_characters, name[-1]))
        name--;
    return name;
}

static const char *next_line(const char *line)
{
    line += strcspn(line, "\n");
    return *line ? line + 1 : line;
}

static void append_renames(gpu_text *text, const char *body, const char *entry)
{
    for (const char *line = body; *line; line = next_line(line)) {
        const char *name = declared_name(line);
        int length = name ? (int)strspn(name, identifier_characters) : 0;
        if (name)
            gpu_text_append(text, "#define %.*s %s_%.*s\n", length, name, entry, length, name);
    }
}

static void append_undefines(gpu_text *text, const char *body)
{
    for (const char *line = body; *line; line = next_line(line)) {
        const char *name = strncmp(line, "#define ", 8) == 0 ? line + 8 : declared_name(line);
        if (name)
            gpu_text_append(text, "#undef %.*s\n", (int)strspn(name, identifier_characters), name);
    }
    gpu_text_append(text, "#undef CONTEXT\n#undef PASS\n");
}

/* OpenCL C has no variables at file scope, so every function is handed the buffers and arrays. */
static void append_context(gpu_text *text, const gpu_draft *draft)
{
    gpu_text_append(text, "#define CONTEXT ");
    for (uint32_t i = 0; i < draft->dispatch.argument_count; i++)
        gpu_text_append(text, "%sglobal uchar *buffer%u", i ? ", " : "", i);
    for (uint32_t i = 0; i < draft->shared_count; i++)
        gpu_text_append(text, ", local %s *%s", draft->shared[i].type, draft->shared[i].name);
    gpu_text_append(text, "\n#define PASS ");
    for (uint32_t i = 0; i < draft->dispatch.argument_count; i++)
        gpu_text_append(text, "%sbuffer%u", i ? ", " : "", i);
    for (uint32_t i = 0; i < draft->shared_count; i++)
        gpu_text_append(text, ", %s", draft->shared[i].name);
    gpu_text_append(text, "\n");
}

static void wrap_opencl(gpu_text *text, const gpu_draft *draft, const char *body, const char *entry)
{
    const gpu_dispatch *dispatch = &draft->dispatch;
    append_renames(text, body, entry);
    append_context(text, draft);
    gpu_text_append(text, "%s\nkernel __attribute__((reqd_work_group_size(%u, 1, 1))) void %s(",
                    body, dispatch->group_size, entry);
    for (uint32_t i = 0; i < dispatch->argument_count; i++)
        gpu_text_append(text, "%sglobal uchar *restrict base%u, ulong offset%u", i ? ", " : "", i,
                        i);
    gpu_text_append(text, ")\n{\n");
    for (uint32_t i = 0; i < draft->shared_count; i++)
        gpu_text_append(text, "    local %s %s[%" PRId64 "];\n", draft->shared[i].type,
                        draft->shared[i].name, draft->shared[i].count);
    for (uint32_t i = 0; i < dispatch->argument_count; i++)
        gpu_text_append(text, "    global uchar *buffer%u = base%u + offset%u;\n", i, i, i);
    append_spare_group_test(text, draft);
    gpu_text_append(text, "    run(PASS);\n}\n");
    append_undefines(text, body);
}

static char *wrap(const gpu_target *target, const gpu_draft *draft, const char *body,
                  const char *entry)
{
    gpu_text text = {0};
    if (target->language == GPU_GLSL)
        wrap_glsl(&text, target, draft, body);
    else
        wrap_opencl(&text, draft, body, entry);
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
