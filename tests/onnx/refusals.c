/* Files that are damaged or make no sense, and inputs that do not fit. */
#include "draft.h"

#include <stdio.h>

#define PORTS "input x f32[2] 1 2; output y f32[2] 1 2;"
#define BATCHED "opset 13; input a f32[batch,3]; input b f32[batch,1]; Add a b -> y; output y f32[]"

static tn_context *context;

static const struct {
    const char *draft;
    tn_status status;
    const char *reason;
} refusals[] = {
    {"opset 13;" PORTS "Add x b -> a; Neg a -> b; Neg b -> y", TN_BAD_FILE, "cycle through"},
    {"opset 13;" PORTS "Add x y -> y", TN_BAD_FILE, "cycle through tensor 'y'"},
    {"opset 13;" PORTS "Add x z -> y", TN_BAD_FILE, "node 'node_y': nothing defines its input 'z'"},
    {"opset 13;" PORTS "input c bool[] 1; then; yield x; else; Neg y -> t; yield t;"
     "If c -> y then_branch=then else_branch=else",
     TN_BAD_FILE, "cycle through"},
    {"opset 13;" PORTS "input c bool[] 1; If c -> y", TN_BAD_FILE, "then_branch is missing"},
    {"opset 13;" PORTS "Neg x -> z", TN_BAD_FILE, "nothing defines the output 'y'"},
    {"opset 13;" PORTS "Neg x -> y; Abs x -> y", TN_BAD_FILE, "'y' is defined twice"},
    {"opset 13;" PORTS "Add x -> y", TN_BAD_FILE, "cannot have 1 inputs"},
    {"opset 13;" PORTS "Add x _ -> y", TN_BAD_FILE, "input 1 is left out"},
    {"opset 13;" PORTS "tensor w f32[2] 1 2 3; Add x w -> y", TN_BAD_FILE,
     "tensor 'w': it has 12 bytes of data, but f32[2] needs 8"},
    {"opset 13;" PORTS "typed w i8[2] 1; Neg x -> y", TN_BAD_FILE, "has 1 bytes of data"},
    {"opset 13;" PORTS "tensor w f32[-2] 1; Neg x -> y", TN_BAD_FILE, "negative or too large"},
    {"opset 13;" PORTS "tensor w f32[4294967296,4294967296] 1", TN_BAD_FILE, "too large"},
    {"opset 13;" PORTS "Foo x -> a; Bar a -> b; Foo b -> c; Cast c -> y to=8", TN_UNSUPPORTED,
     "not supported: op Foo, op Bar, type string"},
    {"opset 29;" PORTS "Swoosh x -> y", TN_UNSUPPORTED, "op Swoosh"},
    {"opset 1;" PORTS "Pad x -> y", TN_UNSUPPORTED, "op Pad before opset 2"},
    {"opset 13;" PORTS "Softmax x -> y axis=1", TN_BAD_ARGUMENT, "axis 1 is out of range"},
    {"opset 13;" PORTS "Softmax x -> y axis=0.0", TN_BAD_ARGUMENT, "'axis' has the wrong type"},
    {"opset 18;" PORTS "ReduceMax x -> y axes=[0]", TN_BAD_ARGUMENT, "an input from opset 18"},
    {"opset 13;" PORTS "tensor w f32[3]; Add x w -> y", TN_BAD_ARGUMENT, "Add node 'node_y'"},
    {"opset 13;" PORTS "Cast x -> y to=6", TN_BAD_FILE, "declared f32 but computed as i32"},
    {"opset 13;" PORTS "input i i64[2] 0 -3; Gather x i -> y", TN_BAD_INDEX, "gather"},
    {"opset 13; input x f32[2,2] 1 2 3 4; input i i64[1,2] 0 2; GatherND x i -> y;"
     "output y f32[1] 3",
     TN_BAD_INDEX, "gather"},
};

static void bad_models_name_their_cause(void **state)
{
    (void)state;
    for (size_t i = 0; i < COUNT_OF(refusals); i++)
        assert_fails(run_draft(context, refusals[i].draft), refusals[i].status, refusals[i].reason);
}

/* Goes as far as compiling. A file that is refused must leave the set empty. */
static tn_status try_file(const char *name)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    session run = {.set = tn_parameters_new(context)};
    run.graph = tn_graph_new(run.set);
    tn_status status = tn_onnx_load(run.set, path, &run.model);
    if (status != TN_OK)
        assert_int_equal(tn_parameters_count(run.set), 0);
    else if ((status = tn_onnx_builder_new(run.model, run.graph, &run.builder)) == TN_OK)
        status = tn_onnx_build(run.builder);
    session_close(&run);
    return status;
}

static tn_status try_bytes(const uint8_t *bytes, size_t size)
{
    char path[256];
    snprintf(path, sizeof path, "%s/bytes.onnx", scratch_folder());
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(bytes, 1, size, file), size);
    fclose(file);
    return try_file("bytes.onnx");
}

static size_t sample_file(uint8_t *bytes, size_t capacity)
{
    FILE *file = fopen(
        write_draft("model.onnx",
                    "opset 13; input x f32[1,1,4,4]; tensor w f32[2,1,2,2]; typed s i64[2] 0 -1;"
                    "tensor k f32[4] 1 1 2 2; Conv x w -> c pads=[1,1,0,0] strides=[2,2];"
                    "Resize c _ k -> r mode=linear; MaxPool r -> p kernel_shape=[2,2];"
                    "Reshape p s -> f; Einsum f f -> e equation=ij,kj; Softmax e -> y axis=1;"
                    "output y f32[1,1]"),
        "rb");
    assert_non_null(file);
    size_t size = fread(bytes, 1, capacity, file);
    fclose(file);
    assert_ok(try_bytes(bytes, size));
    return size;
}

static void every_truncation_is_refused(void **state)
{
    (void)state;
    uint8_t bytes[1024];
    for (size_t size = sample_file(bytes, sizeof bytes); --size > 0;)
        assert_fails(try_bytes(bytes, size), TN_BAD_FILE, "truncated");
}

static void a_changed_byte_gives_a_model_or_a_reason(void **state)
{
    (void)state;
    uint8_t bytes[1024];
    size_t size = sample_file(bytes, sizeof bytes), refused = 0;
    for (size_t i = 0; i < size; i++)
        for (unsigned flip = 1; flip < 256; flip <<= 3) {
            bytes[i] ^= flip;
            if (try_bytes(bytes, size) != TN_OK) {
                assert_true(strlen(tn_last_error()) > 10);
                refused++;
            }
            bytes[i] ^= flip;
        }
    assert_true(refused > size);
}

static void what_is_no_model_is_refused(void **state)
{
    (void)state;
    assert_exits(shell("mkdir folder.onnx; : > empty.onnx;"
                       "echo version https://git-lfs.github.com/spec/v1 > pointer.onnx"),
                 0);
    assert_fails(try_file("folder.onnx"), TN_BAD_FILE, "folder");
    assert_fails(try_file("empty.onnx"), TN_BAD_FILE, "empty");
    assert_fails(try_file("pointer.onnx"), TN_BAD_FILE, "Git LFS");
    assert_fails(try_file("absent.onnx"), TN_NOT_FOUND, "absent.onnx");
}

static tn_status try_external(const char *entries)
{
    char text[512];
    snprintf(text, sizeof text, "opset 13; tensor v f32[2]; external w u8[3] %s; output w u8[3]",
             entries);
    write_draft("inner/model.onnx", text);
    return try_file("inner/model.onnx");
}

static void external_files_stay_in_the_folder(void **state)
{
    (void)state;
    assert_exits(shell("mkdir -p inner/data inner2 cache; printf abcde | tee w.bin inner2/w.bin "
                       "inner/data/w.bin; ln -s ../inner2/w.bin inner/link.bin;"
                       "mkfifo inner/pipe; ln -s ../inner/model.onnx cache/model.onnx;"
                       "ln -s ../inner/data cache/data"),
                 0);
    assert_ok(run_draft(context, "opset 13; external w u8[3] location=w.bin offset=1 length=3;"
                                 "output w u8[3] 98 99 100"));
    assert_ok(try_external("location=./data/w.bin"));
    assert_ok(try_file("cache/model.onnx"));

    char absolute[256];
    snprintf(absolute, sizeof absolute, "location=%s/w.bin", scratch_folder());
    assert_fails(try_external(absolute), TN_BAD_FILE, "outside the model's folder");
    assert_fails(try_external("location=data/../../w.bin"), TN_BAD_FILE, "outside");
    assert_fails(try_external("location=link.bin"), TN_BAD_FILE, "leads outside");
    assert_exits(shell("echo version https://git-lfs.github.com/spec/v1 > inner/pointer"), 0);
    assert_fails(try_external("location=pointer"), TN_BAD_FILE, "Git LFS pointer");
    assert_fails(try_external("location=pipe"), TN_BAD_FILE, "not a regular file");
    assert_fails(try_external("location=w.bin"), TN_NOT_FOUND, "external file 'w.bin'");
    assert_fails(try_external("location=data/w.bin offset=3"), TN_BAD_FILE, "truncated");
    assert_fails(try_external("location=data/w.bin offset=-1"), TN_BAD_FILE, "offset is '-1'");
    assert_fails(try_external("location=data/w.bin length=4"), TN_BAD_FILE, "needs 3");
}

static void inputs_that_do_not_fit_are_named(void **state)
{
    (void)state;
    session run;
    assert_ok(session_open(&run, context, BATCHED));
    tn_onnx_builder *builder = run.builder;
    assert_fails(tn_onnx_build(builder), TN_BAD_ARGUMENT, "size 'batch' is not bound");
    assert_fails(tn_onnx_bind_size(builder, "N", 2), TN_NOT_FOUND, "a [batch, 3], b [batch, 1]");
    assert_fails(tn_onnx_bind_input(builder, "y", TN_SHAPE(2), NULL), TN_NOT_FOUND, "no input 'y'");
    assert_fails(tn_onnx_bind_input(builder, "a", TN_SHAPE(2, 4), NULL), TN_BAD_ARGUMENT,
                 "'a' has shape [2, 4], but the model takes [batch, 3]");
    assert_ok(tn_onnx_bind_input(builder, "a", TN_SHAPE(2, 3), NULL));
    assert_fails(tn_onnx_bind_size(builder, "batch", 5), TN_BAD_ARGUMENT, "'batch' is 2");
    tn_node node = tn_input(run.graph, "other", TN_I32, TN_SHAPE(2, 1));
    assert_fails(tn_onnx_bind_node(builder, "b", node), TN_BAD_ARGUMENT, "the node is i32");
    assert_fails(tn_onnx_node(builder, "z", &node), TN_NOT_FOUND, "no tensor or node called 'z'");
    assert_ok(tn_onnx_build(builder));
    session_close(&run);

    assert_ok(session_open(&run, context, "opset 13;" PORTS "input s i64[1]; Reshape x s -> y"));
    assert_fails(tn_onnx_build(run.builder), TN_BAD_ARGUMENT, "computed from input 's'");
    session_close(&run);
}

static void sizes_of_one_name_may_differ_unless_an_op_minds(void **state)
{
    (void)state;
    session run;
    tn_node y;
    assert_ok(session_open(
        &run, context,
        "opset 13; input x f32[None,None]; input z f32[None]; Relu x -> y; output y f32[]"));
    assert_ok(tn_onnx_bind_input(run.builder, "x", TN_SHAPE(2, 3), NULL));
    assert_ok(tn_onnx_node(run.builder, "y", &y));
    assert_true(tn_shape_equal(tn_node_shape(y), TN_SHAPE(2, 3)));
    assert_fails(tn_onnx_node(run.builder, "z", &y), TN_BAD_ARGUMENT, "'None' is not bound");
    session_close(&run);

    assert_ok(session_open(&run, context, BATCHED));
    assert_ok(tn_onnx_bind_input(run.builder, "a", TN_SHAPE(2, 3), NULL));
    assert_ok(tn_onnx_bind_input(run.builder, "b", TN_SHAPE(5, 1), NULL));
    assert_fails(tn_onnx_build(run.builder), TN_BAD_ARGUMENT, "size 'batch' is both 2 and 5");
    session_close(&run);
}

static void a_name_that_is_taken_changes_nothing(void **state)
{
    (void)state;
    session run;
    tn_onnx *second;
    assert_ok(session_open(&run, context, "opset 13; tensor w f32[2]; output w f32[2]"));
    const char *path =
        write_draft("second.onnx", "opset 13; tensor a f32[2]; tensor w f32[2]; output w f32[2]");
    assert_fails(tn_onnx_load(run.set, path, &second), TN_BAD_ARGUMENT, "already has a tensor");
    assert_int_equal(tn_parameters_count(run.set), 1);
    session_close(&run);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_models_name_their_cause),
        cmocka_unit_test(every_truncation_is_refused),
        cmocka_unit_test(a_changed_byte_gives_a_model_or_a_reason),
        cmocka_unit_test(what_is_no_model_is_refused),
        cmocka_unit_test(external_files_stay_in_the_folder),
        cmocka_unit_test(inputs_that_do_not_fit_are_named),
        cmocka_unit_test(sizes_of_one_name_may_differ_unless_an_op_minds),
        cmocka_unit_test(a_name_that_is_taken_changes_nothing),
    };
    assert_ok(tn_open("cpu", &context));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_close(context);
    return failures;
}
