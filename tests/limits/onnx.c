/* ONNX models at and past their limits, and small ones that ask for huge tensors. */
#include "onnx/draft.h"
#include "resident.h"
#include "support/files.h"

#define ONE "opset 13; tensor one i64[1] 1; tensor zero i64[] 0; tensor step i64[] 1;"
/* Makes a shape depend on every element of `big`. */
#define SHAPE_FROM_BIG                                                                             \
    "ReduceMax big -> most; Cast most -> size to=7; Reshape one size -> y; output y i64[1]"

enum { MOST_FIELDS = 1 << 21, MOST_PORTS = 4096 };
enum { MODEL_GRAPH = 7, GRAPH_NODE = 1, GRAPH_INPUT = 11, NODE_ATTRIBUTE = 5, ATTRIBUTE_GRAPH = 6 };

static tn_context *context;

/* A message that grows from its end. */
static uint8_t message[1 << 23];
static size_t message_size;

static void prepend(const void *bytes, size_t size, size_t times)
{
    assert_true(size * times <= sizeof message - message_size);
    while (times-- > 0)
        memcpy(message + sizeof message - (message_size += size), bytes, size);
}

/* Makes all of the message so far one field of another. */
static void wrap(unsigned field)
{
    size_t size = message_size;
    prepend((uint8_t[]){field << 3 | 2, size | 128, size >> 7 | 128, size >> 14 | 128, size >> 21},
            5, 1);
}

static tn_status load(const char *path)
{
    tn_onnx *model;
    tn_parameters *set = tn_parameters_new(context);
    tn_status status = tn_onnx_load(set, path, &model);
    tn_onnx_free(model);
    tn_parameters_free(set);
    return status;
}

/* Loads the message as the graph of a model. */
static tn_status load_graph(void)
{
    wrap(MODEL_GRAPH);
    prepend("\x42\x02\x10\x0d", 4, 1); /* opset 13 */
    put_bytes("model.onnx", "w", message + sizeof message - message_size, message_size);
    message_size = 0;
    return load("model.onnx");
}

static void nesting_is_bounded(void **state)
{
    (void)state;
    for (int depth = 0; depth < 100000; depth++) {
        wrap(ATTRIBUTE_GRAPH);
        wrap(NODE_ATTRIBUTE);
        wrap(GRAPH_NODE);
    }
    assert_fails(load_graph(), TN_BAD_FILE, "nest more than 64 deep");
    enum { INPUT_TYPE = 2, TYPE_SEQUENCE = 4, SEQUENCE_TYPE = 1 };
    for (int depth = 0; depth < 100000; depth++) {
        wrap(SEQUENCE_TYPE);
        wrap(TYPE_SEQUENCE);
    }
    wrap(INPUT_TYPE);
    wrap(GRAPH_INPUT);
    assert_fails(load_graph(), TN_BAD_FILE, "nest more than 64 deep");
}

static void the_file_and_its_fields_are_bounded(void **state)
{
    (void)state;
    assert_exits(shell("truncate -s 3G huge.onnx"), 0);
    assert_fails(load("huge.onnx"), TN_BAD_FILE, "over 2 GiB");
    prepend("\x0a\x00", 2, MOST_FIELDS); /* empty nodes */
    assert_fails(load_graph(), TN_BAD_FILE, "more than 2097152 fields");
    /* An empty attribute is the most that two bytes unpack to. */
    prepend("\x2a\x00", 2, MOST_FIELDS - 4);
    wrap(GRAPH_NODE);
    assert_fails(load_graph(), TN_UNSUPPORTED, "not supported: op");
}

static void inputs_and_outputs_are_bounded(void **state)
{
    (void)state;
    static const char input[] = "\x5a\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01"; /* x, of f32 */
    static const char output[] = "\x62\x09\x0a\x01x\x12\x04\x0a\x02\x08\x01";
    for (size_t more = 0; more < 2; more++) {
        prepend(input, sizeof input - 1, 1 + MOST_PORTS * more);
        prepend(output, sizeof output - 1, 1 + MOST_PORTS * !more);
        assert_fails(load_graph(), TN_BAD_FILE, "more than 4096 inputs or outputs");
    }
}

/* Each makes a tensor `big` with as many elements as `count` says. */
static const char *const generators[] = {
    "ConstantOfShape count -> f; Cast f -> big to=7;",       "Expand one count -> big;",
    "Squeeze count -> end; Range zero end step -> big;",     "Tile one count -> big;",
    "Concat one count -> pads axis=0; Pad one pads -> big;",
};

static tn_status run_generator(const char *generator, int log_count, const char *use)
{
    char text[512];
    snprintf(text, sizeof text, ONE "tensor count i64[1] %lld; %s%s", 1LL << log_count, generator,
             use);
    return run_draft(context, text);
}

static void a_result_that_no_machine_holds_is_refused(void **state)
{
    (void)state;
    const int log_count = SIZE_MAX > UINT32_MAX ? 42 : 28;
    for (size_t i = 0; i < COUNT_OF(generators); i++) {
        assert_fails(run_generator(generators[i], log_count, "output big i64[]"), TN_OUT_OF_MEMORY,
                     "out of host memory for");
    }
    assert_fails(run_generator(generators[0], 60, "output big i64[]"), TN_BAD_ARGUMENT,
                 "too large");
    assert_fails(run_draft(context, "opset 13; tensor w f32[500000000] 1; output w f32[]"),
                 TN_BAD_FILE, "it has 4 bytes of data");
    assert_fails(run_draft(context, "opset 13; external w f32[500000000] location=model.onnx;"
                                    "output w f32[]"),
                 TN_BAD_FILE, "truncated");
}

static void what_building_computes_is_bounded(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(generators); i++)
        assert_fails(run_generator(generators[i], 28, SHAPE_FROM_BIG), TN_UNSUPPORTED,
                     "over 4194304 elements");
    assert_fails(run_generator("Expand one count -> a; Neg a -> b; Neg b -> c; Neg c -> big;", 22,
                               SHAPE_FROM_BIG),
                 TN_UNSUPPORTED, "over 256 MiB");
    assert_ok(run_generator(generators[1], 20, SHAPE_FROM_BIG " 1"));
    assert_fails(run_draft(context, "opset 13; input x f32[2] 1 2; tensor k f32[1] 1e9;"
                                    "Resize x _ k -> y; output y f32[]"),
                 TN_UNSUPPORTED, "over 4194304 positions");
}

static void external_data_is_not_copied_without_end(void **state)
{
    (void)state;
    char text[4096] = "opset 13; output w0 u8[];";
    for (int i = 0; i < 64; i++)
        snprintf(text + strlen(text), sizeof text - strlen(text),
                 "external w%d u8[33554432] location=w.bin;", i);
    assert_exits(shell("truncate -s 32M w.bin"), 0);
    assert_fails(load(write_draft("model.onnx", text)), TN_BAD_FILE,
                 "twice the size of their files");
}

static void external_data_may_lie_past_32_bits(void **state)
{
    (void)state;
    assert_exits(shell("truncate -s 5G far.bin && printf abc >>far.bin"), 0);
    assert_ok(run_draft(context, "opset 13; external w u8[3] location=far.bin offset=5368709120;"
                                 "output w u8[3] 97 98 99"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        within_1_gib(nesting_is_bounded),
        within_1_gib(inputs_and_outputs_are_bounded),
        within_1_gib(a_result_that_no_machine_holds_is_refused),
        within_1_gib(what_building_computes_is_bounded),
        within_1_gib(external_data_is_not_copied_without_end),
        within_1_gib(external_data_may_lie_past_32_bits),
        within_1_gib(the_file_and_its_fields_are_bounded),
    };
    assert_ok(tn_open("cpu", &context));
    int failures = cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
    tn_close(context);
    return failures;
}
