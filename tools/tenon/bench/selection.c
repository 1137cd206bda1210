/* Finds workloads by name, and gives them the sizes that the flags ask for. */
#include "selection.h"
#include "../networks.h"

#include <string.h>

enum { SIZE_SMALL, SIZE_LARGE, SIZE_BY_DEVICE };

static const workload *find_workload(const char *name)
{
#ifdef TENON_HAS_ONNX
    if (strpbrk(name, "./"))
        return &model_workload;
#endif
    const char **names = allocated(calloc(workload_count, sizeof *names));
    for (size_t i = 0; i < workload_count; i++)
        names[i] = workloads[i].name;
    size_t index = choose("workload", name, names, workload_count);
    free(names);
    return &workloads[index];
}

static unsigned transpose_of(const char *text)
{
    return (unsigned)choose("transposition", text, transpose_names, COUNT_OF(transpose_names));
}

static int64_t replaced(int64_t own, int64_t given)
{
    return own && given ? given : own;
}

extents selected_shape(const selection *work, const workload *chosen, tn_device_kind kind)
{
    bool large = work->size == SIZE_BY_DEVICE ? kind > TN_DEVICE_CPU : work->size == SIZE_LARGE;
    extents shape = large ? chosen->large : chosen->small, given = work->shape;
    shape.width = replaced(shape.width, given.width);
    if (chosen->traits & WORKLOAD_PRODUCT) {
        shape.batch = shape.width;
        shape.transpose = work->transpose ? transpose_of(work->transpose) : shape.transpose;
    }
    if (chosen->build == build_gpt)
        shape.heads = usual_heads(shape.width);
    shape.batch = replaced(shape.batch, given.batch);
    shape.layers = replaced(shape.layers, given.layers);
    shape.heads = replaced(shape.heads, given.heads);
    shape.tokens = replaced(shape.tokens, given.tokens);
    shape.vocabulary = replaced(shape.vocabulary, given.vocabulary);
    shape.key_heads = replaced(shape.key_heads, given.key_heads);
    shape.hidden = replaced(shape.hidden, given.hidden);
    shape.gradient = given.gradient && chosen->build == build_attention;
    shape.recompute = given.recompute && chosen->build == build_gpt;
    return shape;
}

static void require_use(const char *flag_name, bool given, bool used)
{
    if (given && !used)
        wrong_usage("--%s changes none of these workloads", flag_name);
}

/* A flag that changes none of the workloads would give a figure for a shape that was not meant. */
static void refuse_unused_flags(const selection *work)
{
    extents used = {0}, given = work->shape;
    for (size_t i = 0; i < work->count; i++) {
        const workload *chosen = work->items[i].workload;
        extents shape = selected_shape(work, chosen, TN_DEVICE_CPU);
        used.batch |= shape.batch;
        used.width |= shape.width;
        used.transpose |= chosen->traits & WORKLOAD_PRODUCT;
        used.layers |= shape.layers;
        used.heads |= shape.heads;
        used.tokens |= shape.tokens;
        used.vocabulary |= shape.vocabulary;
        used.key_heads |= shape.key_heads;
        used.hidden |= shape.hidden;
        used.gradient |= shape.gradient;
        used.recompute |= shape.recompute;
    }
    require_use("batch", given.batch, used.batch);
    require_use("width", given.width, used.width);
    require_use("transpose", work->transpose, used.transpose);
    require_use("layers", given.layers, used.layers);
    require_use("heads", given.heads, used.heads);
    require_use("tokens", given.tokens, used.tokens);
    require_use("vocabulary", given.vocabulary, used.vocabulary);
    require_use("key-heads", given.key_heads, used.key_heads);
    require_use("hidden", given.hidden, used.hidden);
    require_use("gradient", given.gradient, used.gradient);
    require_use("recompute", given.recompute, used.recompute);
}

void select_workloads(const invocation *call, const char *const *names, size_t count,
                      selection *work)
{
    work->items = allocated(calloc(count + 1, sizeof *work->items));
    for (work->count = 0; work->count < count; work->count++) {
        const workload *chosen = find_workload(names[work->count]);
        work->items[work->count] =
            (selected){chosen, chosen->name ? chosen->name : names[work->count]};
        if (chosen->name && call->quantize_bits)
            wrong_usage("--quantize is for ONNX models, not for %s", chosen->name);
    }
    refuse_unused_flags(work);
}

static const char *read_size(const char *text, void *target)
{
    static const char *const names[] = {[SIZE_SMALL] = "small", [SIZE_LARGE] = "large"};
    *(size_t *)target = choose("size", text, names, COUNT_OF(names));
    return NULL;
}

void parse_selection(invocation *call, selection *work, const flag *own, size_t own_count)
{
    const flag sizes[] = {
        {"size", "small|large", read_size, &work->size, "Default: large on GPUs, else small"},
        {"batch", "N", read_count, &work->shape.batch, "Samples or rows, instead of the size's"},
        {"width", "N", read_count, &work->shape.width,
         "The side of a product or an image, or the width of a layer, a row or attention's heads"},
        {"layers", "N", read_count, &work->shape.layers,
         "Of a language model, or of resnet: 10, 18, 26, ..."},
        {"heads", "N", read_count, &work->shape.heads, "Of a language model or attention"},
        {"tokens", "N", read_count, &work->shape.tokens, "In a sequence of theirs"},
        {"vocabulary", "N", read_count, &work->shape.vocabulary, "Of a language model"},
        {"key-heads", "N", read_count, &work->shape.key_heads, "Of decode or prefill"},
        {"hidden", "N", read_count, &work->shape.hidden, "The width of their SwiGLU"},
        {"gradient", NULL, read_switch, &work->shape.gradient, "Time attention with its gradient"},
        {"recompute", NULL, read_switch, &work->shape.recompute,
         "Compute gpt's blocks again for the gradient"},
        {"transpose", "none|a|b|both", read_text, &work->transpose,
         "Which operands of gemm are stored transposed (default: b)"},
        QUANTIZE_FLAG(call),
    };
    flag *flags = allocated(calloc(own_count + COUNT_OF(sizes), sizeof *flags));
    memcpy(flags, own, own_count * sizeof *own);
    memcpy(flags + own_count, sizes, sizeof sizes);
    work->size = SIZE_BY_DEVICE;
    parse_flags(call, flags, own_count + COUNT_OF(sizes));
    free(flags);
    if (work->transpose)
        transpose_of(work->transpose);
}
