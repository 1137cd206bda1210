/* The numbers of a kernel that depend on its op's sizes. They are constants in its text, or
 * arguments where the sizes vary, so that the text is the same for the next op. */
#include "generator.h"

#include <inttypes.h>

/* The number's place among the dispatch's sizes, or -1 if it stays a constant. Equal values of
 * different origins do not share a place, as they may part in the next op. */
static int place_of(gpu_builder *builder, gpu_origin origin, int32_t value)
{
    gpu_draft *draft = &builder->draft;
    gpu_dispatch *dispatch = &draft->dispatch;
    if (!gpu_sizes_vary(&builder->op))
        return -1;
    for (uint32_t i = 0; origin.owner && i < dispatch->size_count; i++)
        if (draft->origins[i].owner == origin.owner && draft->origins[i].part == origin.part &&
            dispatch->sizes[i] == value)
            return (int)i;
    if (dispatch->size_count == GPU_MAX_SIZES)
        return -1;
    draft->origins[dispatch->size_count] = origin;
    dispatch->sizes[dispatch->size_count] = value;
    return (int)dispatch->size_count++;
}

void gpu_emit_size(gpu_builder *builder, gpu_origin origin, int32_t value)
{
    if (!builder->program)
        return;
    int place = place_of(builder, origin, value);
    if (place >= 0)
        gpu_emit(builder, "size%d", place);
    else if (value == INT32_MIN)
        gpu_emit(builder, "CAST(int, 0x80000000u)");
    else
        gpu_emit(builder, value < 0 ? "(%" PRId32 ")" : "%" PRId32, value);
}

void gpu_emit_word(gpu_builder *builder, gpu_origin origin, uint32_t bits)
{
    if (!builder->program)
        return;
    int place = origin.owner ? place_of(builder, origin, (int32_t)bits) : -1;
    if (place >= 0)
        gpu_emit(builder, "CAST(uint, size%d)", place);
    else
        gpu_emit(builder, "0x%" PRIx32 "u", bits);
}

void gpu_emit_words(gpu_builder *builder, gpu_origin origin, uint64_t bits)
{
    gpu_emit_word(builder, (gpu_origin){origin.owner, ~origin.part}, (uint32_t)(bits >> 32));
    gpu_emit(builder, ", ");
    gpu_emit_word(builder, origin, (uint32_t)bits);
}

static bool fits(gpu_builder *builder, int64_t value)
{
    if (value > INT32_MAX || value < -INT32_MAX)
        GPU_FAIL(builder, TN_UNSUPPORTED, "a size of %" PRId64 " is beyond 32-bit kernels", value);
    return builder->status == TN_OK;
}

void gpu_define(gpu_builder *builder, const char *name, int64_t value)
{
    if (fits(builder, value))
        gpu_emit(builder, value < 0 ? "#define %s (%" PRId64 ")\n" : "#define %s %" PRId64 "\n",
                 name, value);
}

void gpu_define_size(gpu_builder *builder, const char *name, int64_t value)
{
    if (!fits(builder, value))
        return;
    gpu_emit(builder, "#define %s ", name);
    gpu_emit_size(builder, (gpu_origin){0}, (int32_t)value);
    gpu_emit(builder, "\n");
}

void gpu_define_known(gpu_builder *builder, const char *name, int64_t value)
{
    if (fits(builder, value) && !gpu_sizes_vary(&builder->op))
        gpu_define(builder, name, value);
}

void gpu_define_several(gpu_builder *builder, const char *name, int64_t count)
{
    gpu_emit(builder, "#define HAS_%s %d\n", name, count > 1);
    (count > 1 ? gpu_define_size : gpu_define)(builder, name, count);
}
