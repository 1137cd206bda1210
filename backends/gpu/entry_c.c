/* The entry point of a kernel in a language of the C family.
 *
 * Starting such a compiler costs more than compiling a kernel, so many kernels share one program.
 * To keep them apart, each one's functions and structs get its name as a prefix, and its macros are
 * undefined after it. */
#include "dialect.h"

#include <inttypes.h>
#include <string.h>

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

static void append_undefines(gpu_text *text, const gpu_dispatch *kernel)
{
    for (uint32_t i = 0; i < kernel->size_count; i++)
        gpu_text_append(text, "#undef size%u\n", i);
    for (const char *line = kernel->body; *line; line = next_line(line)) {
        const char *name = strncmp(line, "#define ", 8) == 0 ? line + 8 : declared_name(line);
        if (name)
            gpu_text_append(text, "#undef %.*s\n", (int)strspn(name, identifier_characters), name);
    }
    gpu_text_append(text, "#undef CONTEXT\n#undef PASS\n");
}

static void append_sizes(gpu_text *text, const gpu_dispatch *kernel)
{
    if (kernel->size_count)
        gpu_text_append(text, "typedef struct { int of[%u]; } %s_sizes;\n", kernel->size_count,
                        kernel->entry);
    for (uint32_t i = 0; i < kernel->size_count; i++)
        gpu_text_append(text, "#define size%u sizes.of[%u]\n", i, i);
}

static void append_sizes_parameter(gpu_text *text, const gpu_dispatch *kernel)
{
    if (kernel->size_count)
        gpu_text_append(text, ", const %s_sizes sizes", kernel->entry);
}

/* Buffers, sizes and shared arrays are not visible at file scope, so every function is handed them.
 */
static void append_context(gpu_text *text, const tn_gpu_dialect *spellings,
                           const gpu_dispatch *kernel)
{
    gpu_text_append(text, "#define CONTEXT ");
    for (uint32_t i = 0; i < kernel->argument_count; i++)
        gpu_text_append(text, "%s%sbuffer%u", i ? ", " : "", spellings->buffer_pointer, i);
    for (uint32_t i = 0; i < kernel->shared_count; i++)
        gpu_text_append(text, ", %s%s *%s", spellings->shared_pointer, kernel->shared[i].type,
                        kernel->shared[i].name);
    append_sizes_parameter(text, kernel);
    gpu_text_append(text, "\n#define PASS ");
    for (uint32_t i = 0; i < kernel->argument_count; i++)
        gpu_text_append(text, "%sbuffer%u", i ? ", " : "", i);
    for (uint32_t i = 0; i < kernel->shared_count; i++)
        gpu_text_append(text, ", %s", kernel->shared[i].name);
    gpu_text_append(text, kernel->size_count ? ", sizes\n" : "\n");
}

void gpu_write_c_kernel(gpu_text *text, const tn_gpu_dialect *spellings, const gpu_dispatch *kernel)
{
    append_renames(text, kernel->body, kernel->entry);
    append_sizes(text, kernel);
    append_context(text, spellings, kernel);
    gpu_text_append(text, "%s\n%s%u%s%s(", kernel->body, spellings->entry_before_size,
                    kernel->group_size, spellings->entry_after_size, kernel->entry);
    for (uint32_t i = 0; i < kernel->argument_count; i++)
        gpu_text_append(text, "%s%s%sbase%u, %soffset%u", i ? ", " : "", spellings->buffer_pointer,
                        spellings->no_alias, i, spellings->buffer_offset, i);
    append_sizes_parameter(text, kernel);
    gpu_text_append(text, ")\n{\n");
    for (uint32_t i = 0; i < kernel->shared_count; i++)
        gpu_text_append(text, "    %s%s %s[%" PRId64 "];\n", spellings->shared_array,
                        kernel->shared[i].type, kernel->shared[i].name, kernel->shared[i].count);
    for (uint32_t i = 0; i < kernel->argument_count; i++)
        gpu_text_append(text, "    %sbuffer%u = base%u + offset%u;\n", spellings->buffer_pointer, i,
                        i, i);
    gpu_text_append(text, "%s}\n", gpu_call_of(kernel));
    append_undefines(text, kernel);
}
