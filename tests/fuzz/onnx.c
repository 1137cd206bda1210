/* Fuzzes ONNX models: builds and compiles one as a graph, and runs a small one in a session. */
#include "fuzz.h"

#include "ops/list.h"

#include <stdlib.h>
#include <string.h>
#include <tenon/onnx.h>

enum { SMALL = 1 << 14 }; /* elements */

static tn_context *any_size, *small_only;
static const tn_host *host;
static const tn_plugin *cpu;
static uint64_t dice; /* follows from the input, so that a finding repeats */

typedef struct trial {
    tn_parameters *set;
    tn_onnx *model;
    tn_graph *graph;
    tn_onnx_builder *builder;
    tn_plan *plan;
    tn_session *session;
    tn_decoder *decoder;
} trial;

static bool are_small(const tn_operand *const *operands, uint32_t count)
{
    while (count > 0 && (!operands[count - 1] || tn_operand_elements(operands[count - 1]) <= SMALL))
        count--;
    return count == 0;
}

static tn_status offer_if_small(void *device, const tn_op *op, tn_kernel *kernel)
{
    tn_op_fn *slot = op_slot(cpu->ops, op->kind);
    if (!slot || !are_small(op->inputs, op->input_count) ||
        !are_small(op->outputs, op->output_count))
        return host->fail(TN_UNSUPPORTED, "takes only small ops");
    return slot(device, op, kernel);
}

/* `cpu` without large ops. A limit on memory would not do: a broadcast takes only time. */
static const tn_plugin *small_plugin(const tn_host *core)
{
#define SLOT(kind, name) .name = offer_if_small,
    static const tn_op_table slots = {.size = sizeof slots, EACH_OP_KIND(SLOT)};
    static tn_plugin plugin;
    host = core;
    MUST(host->find_plugin("cpu", &cpu) == TN_OK);
    plugin = *cpu;
    plugin.name = "small";
    plugin.ops = &slots;
    return &plugin;
}

void set_up_target(void)
{
    const tn_open_options strict = {sizeof strict, .flags = TN_OPEN_STRICT};
    MUST(tn_open("cpu:threads=1", &any_size) == TN_OK);
    MUST(tn_plugin_register(small_plugin, NULL) == TN_OK);
    MUST(tn_open_with("small:threads=1", &strict, &small_only) == TN_OK);
    put_file("w.bin", "the data of external tensors", 28);
}

static int64_t small_number(void)
{
    static const int64_t numbers[] = {0, 0, 1, 1, 1, 2, 3, -1};
    dice = dice * UINT64_C(6364136223846793005) + 1;
    return numbers[dice >> 61];
}

/* Valid until the next call. NULL for a tensor that is not small. */
static void *some_values(tn_type type, tn_shape shape)
{
    static int64_t numbers[SMALL], values[SMALL];
    int64_t count = tn_shape_elements(shape);
    if (count < 0 || count > SMALL)
        return NULL;
    for (int64_t i = 0; i < count; i++)
        numbers[i] = small_number();
    tn_convert(values, type, numbers, TN_I64, (size_t)count);
    return values;
}

static tn_shape some_shape(tn_shape declared)
{
    tn_shape shape = declared.rank < 0 ? TN_SHAPE(2, 2) : declared;
    for (int64_t axis = 0; axis < shape.rank; axis++)
        shape.sizes[axis] = shape.sizes[axis] < 0 ? 2 : shape.sizes[axis];
    return shape;
}

static tn_status compile_as_graph(trial *run)
{
    run->graph = tn_graph_new(run->set);
    TN_TRY(tn_onnx_builder_new(run->model, run->graph, &run->builder));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(run->model, i, &port) == TN_OK; i++) {
        tn_shape shape = some_shape(port.shape);
        bool is_read = port.flags & TN_ONNX_CONSTANT_INPUT;
        TN_TRY(tn_onnx_bind_input(run->builder, port.name, shape,
                                  is_read ? some_values(port.type, shape) : NULL));
    }
    TN_TRY(tn_onnx_build(run->builder));
    if (small_number() < 0) /* only now and then, as it waits for the disk */
        succeeds(tn_onnx_export(run->graph, put_file("exported.onnx", "", 0), 0));
    return tn_compile(run->graph, NULL, &run->plan);
}

static tn_status run_in_session(trial *run)
{
    const tn_onnx_session_options options = {sizeof options, .loop_limit = 20};
    TN_TRY(tn_onnx_session(run->model, &options, &run->session));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(run->model, i, &port) == TN_OK; i++) {
        tn_shape shape = some_shape(port.shape);
        TN_TRY(tn_session_set(run->session, port.name, port.type, shape,
                              some_values(port.type, shape)));
    }
    TN_TRY(tn_session_run(run->session));
    static int64_t values[SMALL];
    tn_port_info output = {.size = sizeof output};
    for (size_t i = 0; tn_session_output_at(run->session, i, &output) == TN_OK; i++)
        if (output.bytes <= sizeof values)
            TN_TRY(tn_session_get(run->session, output.name, values, output.bytes));
    return TN_OK;
}

static tn_status generate(trial *run)
{
    const tn_decoder_options options = {sizeof options, .batch = 2, .capacity = 8, .piece = 2};
    TN_TRY(tn_onnx_decoder(run->model, &options, &run->decoder));
    int32_t tokens[] = {1, 0, 1};
    TN_TRY(tn_decoder_append(run->decoder, 0, tokens, 3));
    TN_TRY(tn_decoder_next(run->decoder, 1, tokens));
    return tn_decoder_next(run->decoder, 1, tokens);
}

/* Whether the model could be loaded. */
static bool try_model(const char *path, tn_context *context, tn_status (*use)(trial *run))
{
    const tn_onnx_load_options options = {sizeof options, .flags = TN_ONNX_KEEP_UNSIGNED,
                                          .quantize_bits = small_number() > 1 ? 4 : 0};
    trial run = {.set = tn_parameters_new(context)};
    bool is_loaded = succeeds(tn_onnx_load_with(run.set, path, &options, &run.model));
    MUST(is_loaded || tn_parameters_count(run.set) == 0);
    if (is_loaded)
        succeeds(use(&run));
    tn_decoder_free(run.decoder);
    tn_session_free(run.session);
    tn_plan_free(run.plan);
    tn_onnx_builder_free(run.builder);
    tn_graph_free(run.graph);
    tn_onnx_free(run.model);
    tn_parameters_free(run.set);
    return is_loaded;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    dice = size;
    const char *path = put_file("model.onnx", data, size);
    char *description;
    succeeds(tn_file_describe(path, &description));
    free(description);
    if (try_model(path, any_size, compile_as_graph)) {
        try_model(path, small_only, run_in_session);
        try_model(path, small_only, generate);
    }
    return 0;
}
