/* The dialect for GLSL 4.60 under Vulkan 1.2, where a buffer is its device address. */
#include "dialect.h"

/* The addresses are push constants. If they do not all fit, the last push constant is the address
 * of a table that holds the rest. */
static void write_kernel(gpu_text *text, const gpu_target *target, const gpu_kernel_parts *kernel)
{
    uint32_t count = kernel->buffer_count;
    uint32_t direct = count > target->push_addresses ? target->push_addresses - 1 : count;
    gpu_text_append(text, "layout(local_size_x = %u) in;\n", kernel->group_size);
    gpu_text_append(text, "layout(push_constant) uniform arguments { uvec2 addresses[%u]; };\n",
                    direct < count ? direct + 1 : count);
    for (uint32_t i = 0; i < count; i++) {
        if (i < direct)
            gpu_text_append(text, "#define buffer%u addresses[%u]\n", i, i);
        else
            gpu_text_append(text, "#define buffer%u READ(uint2, addresses[%u], %u)\n", i, direct,
                            i - direct);
    }
    gpu_text_append(text, "%s\nvoid main()\n{\n%s}\n", kernel->body, kernel->call);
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
