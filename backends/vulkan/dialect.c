/* The dialect for GLSL 4.60 under Vulkan, where a buffer is its device address. */
#include "context.h"

static const char prelude[] = {
#include "prelude.glsl.inc"
};
static const char maths[] = {
#include "maths.glsl.inc"
};

static void append_pair(FILE *text, uint32_t index, uint32_t direct)
{
    if (index < direct)
        fprintf(text, "pairs[%u]", index);
    else
        fprintf(text, "table_pair%u", index);
}

/* context.h says how the arguments lie in the push constants. */
static void write_kernel(void *device, const tn_gpu_kernel_parts *kernel, FILE *text)
{
    uint32_t push_pairs = ((const vk_driver *)device)->adapter.push_pairs;
    uint32_t count = vk_count_pairs(kernel->buffer_count, kernel->size_count);
    uint32_t direct = count > push_pairs ? push_pairs - 1 : count;
    fprintf(text, "layout(local_size_x = %u) in;\n", kernel->group_size);
    fprintf(text, "layout(push_constant) uniform arguments { uvec2 pairs[%u]; };",
            direct < count ? direct + 1 : count);
    for (uint32_t i = direct; i < count; i++)
        fprintf(text, "\nuvec2 table_pair%u;", i);
    for (uint32_t i = 0; i < kernel->buffer_count; i++) {
        fprintf(text, "\n#define buffer%u ", i);
        append_pair(text, i, direct);
    }
    for (uint32_t i = 0; i < kernel->size_count; i++) {
        fprintf(text, "\n#define size%u int(", i);
        append_pair(text, kernel->buffer_count + i / 2, direct);
        fprintf(text, ".%c)", "xy"[i % 2]);
    }
    fprintf(text, "\n%s\nvoid main()\n{\n", kernel->body);
    /* The table is read before any branch, inside which lavapipe can take such a load for 0. */
    for (uint32_t i = direct; i < count; i++)
        fprintf(text, "    table_pair%u = READ(uint2, pairs[%u], %u);\n", i, direct, i - direct);
    fprintf(text, "%s}\n", kernel->call);
}

/* GLSL has no exact remainder and no transcendental functions for doubles. */
static bool lacks_f64_function(tn_code code)
{
    return code == TN_CODE_REMAINDER ||
           (code >= TN_CODE_POW && code < TN_CODE_FLOOR && code != TN_CODE_SQRT);
}

const tn_gpu_dialect vk_dialect = {
    .size = sizeof vk_dialect,
    .api_name = "Vulkan",
    .prelude = prelude,
    .shared_array = "shared ",
    .write_kernel = write_kernel,
    .postlude = maths,
    .lacks_f64_function = lacks_f64_function,
    .flags = TN_GPU_FILE_SCOPE_SHARED | TN_GPU_32BIT_OFFSETS | TN_GPU_SAVES_REGISTERS,
};
