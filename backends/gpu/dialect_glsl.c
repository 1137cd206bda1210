/* The dialect for GLSL 4.60 under Vulkan 1.2, where a buffer is its device address. */
#include "dialect.h"

static void append_pair(gpu_text *text, uint32_t index, uint32_t direct)
{
    if (index < direct)
        gpu_text_append(text, "pairs[%u]", index);
    else
        gpu_text_append(text, "table_pair%u", index);
}

/* program.h says how the arguments lie in the push constants. */
static void write_kernel(gpu_text *text, const gpu_target *target, const gpu_dispatch *kernel)
{
    uint32_t count = gpu_count_pairs(kernel->argument_count, kernel->size_count);
    uint32_t direct = count > target->push_pairs ? target->push_pairs - 1 : count;
    gpu_text_append(text, "layout(local_size_x = %u) in;\n", kernel->group_size);
    gpu_text_append(text, "layout(push_constant) uniform arguments { uvec2 pairs[%u]; };",
                    direct < count ? direct + 1 : count);
    for (uint32_t i = direct; i < count; i++)
        gpu_text_append(text, "\nuvec2 table_pair%u;", i);
    for (uint32_t i = 0; i < kernel->argument_count; i++) {
        gpu_text_append(text, "\n#define buffer%u ", i);
        append_pair(text, i, direct);
    }
    for (uint32_t i = 0; i < kernel->size_count; i++) {
        gpu_text_append(text, "\n#define size%u int(", i);
        append_pair(text, kernel->argument_count + i / 2, direct);
        gpu_text_append(text, ".%c)", "xy"[i % 2]);
    }
    gpu_text_append(text, "\n%s\nvoid main()\n{\n", kernel->body);
    /* The table is read before any branch, inside which lavapipe can take such a load for 0. */
    for (uint32_t i = direct; i < count; i++)
        gpu_text_append(text, "    table_pair%u = READ(uint2, pairs[%u], %u);\n", i, direct,
                        i - direct);
    gpu_text_append(text, "%s}\n", gpu_call_of(kernel));
}

/* GLSL has no exact remainder and no transcendental functions for doubles. */
static bool lacks_f64_function(tn_code code)
{
    return code == TN_CODE_REMAINDER ||
           (code >= TN_CODE_POW && code < TN_CODE_FLOOR && code != TN_CODE_SQRT);
}

const gpu_dialect gpu_glsl = {
    .api_name = "Vulkan",
    .prelude_file = "prelude.glsl",
    .spellings = {.shared_array = "shared "},
    .first_line = "#version 460\n",
    .maths_file = "maths.glsl",
    .write_kernel = write_kernel,
    .has_file_scope_shared = true,
    .lacks_f64_function = lacks_f64_function,
    .has_32bit_offsets = true,
    .saves_registers = true,
};
