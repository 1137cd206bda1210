/* What a file may hold beside plain nodes and tensors: local functions, sparse and unsigned
 * tensors, an opset that is newer than ours, and ops that the application supplies. */
#include "draft.h"

#include "support/warnings.h"

#include <stdio.h>

#define X "input x f32[2] -1 2;"
#define SCALE "function my.Scale a -> b by=3.0; Constant -> k value_float=@by; Mul a k -> b; end;"

static tn_context *context;

static void run_all(const char *const *drafts, size_t count)
{
    assert_int_equal(count_failing_drafts(context, drafts, count), 0);
}

static void functions_are_inlined(void **state)
{
    (void)state;
    static const char *const drafts[] = {
        /* A given attribute and a default, with a name that the function uses too. */
        "opset 18;" SCALE X "my.Scale x -> k by=2.0; my.Scale k -> y; output y f32[2] -6 12",
        /* An attribute is handed down, or else the innermost default counts. */
        "opset 18; function my.Outer a -> b; my.Scale a -> b by=@factor; end;" SCALE X
        "my.Outer x -> y factor=5.0; my.Outer x -> z; output y f32[2] -5 10; output z f32[2] -3 6",
        /* Without any default, the op has its own. */
        "opset 18; function my.F a -> b; LeakyRelu a -> b alpha=@slope; end;" X
        "my.F x -> y; output y f32[2] -0.01 2",
        "opset 18; function my.F:a a -> b; Neg a -> b; end; function my.F:b a -> b; Abs a -> b; "
        "end;"
        "function other.F:b a -> b; Relu a -> b; end;" X "my.F:b x -> y; output y f32[2] 1 2",
        /* Operands that are left out, and an input that is also an output. */
        "opset 18; function my.F a low high -> b c a; Clip a low high -> b; Neg a -> c; end;" X
        "tensor one f32[] 1; my.F x _ one -> y _ z; my.F x -> w;"
        "output y f32[2] -1 1; output z f32[2] -1 2; output w f32[2] -1 2",
        /* A branch in a function, which calls another. */
        "opset 18;" SCALE "function my.F a c -> b; then; my.Scale a -> t; yield t; else; yield a;"
        "If c -> b then_branch=then else_branch=else; end;" X "tensor yes bool[] 1;"
        "tensor no bool[] 0; my.F x yes -> t; my.F t no -> y; output y f32[2] -3 6",
        "opset 18; function my.F a -> b; opset 11; Unsqueeze a -> b axes=[0]; end;" X
        "my.F x -> y; output y f32[1,2] -1 2",
        "opset 1 my; function my.Unused a -> b; Unheard a -> b; end;" SCALE X
        "my.Scale x -> y; output y f32[2] -3 6",
    };
    run_all(drafts, COUNT_OF(drafts));
}

static void functions_without_an_end_are_refused(void **state)
{
    (void)state;
    assert_fails(run_draft(context, "opset 18; function my.F a -> b; my.F a -> b; end;" X
                                    "my.F x -> y; output y f32[2]"),
                 TN_BAD_FILE, "function 'F' calls itself");
    char text[4096] = "opset 18;" X "my.F0 x -> y; output y f32[2];";
    for (int i = 0; i < 40; i++)
        snprintf(text + strlen(text), 90,
                 "function my.F%d a -> b; my.F%d a -> t; my.F%d t -> b; end;", i, i + 1, i + 1);
    assert_fails(run_draft(context, text), TN_BAD_FILE, "functions expand to over");
    assert_fails(run_draft(context, "opset 18;" SCALE X "my.Scale x x -> y; output y f32[2]"),
                 TN_BAD_FILE, "too many inputs");
}

static void sparse_tensors_become_dense(void **state)
{
    (void)state;
    static const char *const drafts[] = {
        "opset 18; tensor w f32[2] 5 7; tensor i i64[2] 1 2; sparse 2 2;" X
        "MatMul x w -> y; output y f32[2] 14 -5",
        ("opset 18; typed v i8[2] 5 -7; typed i i64[2,2] 0 2 1 0; sparse 2 3;"
         "Constant -> y sparse_value=_; output y i8[2,3] 0 0 5 -7 0 0"),
        "opset 18; tensor y i32[0]; tensor i i64[0]; sparse 2; output y i32[2] 0 0",
    };
    run_all(drafts, COUNT_OF(drafts));
    static const char *const refused[][2] = {
        {"tensor i i64[1,2] 0 2; sparse 2 2", "index 2 is outside [2, 2]"},
        {"tensor i i64[1] -1; sparse 2", "index -1 is outside"},
        {"tensor i i64[2] 0 1; sparse 2", "do not fit its 1 values"},
        {"tensor i i64[1] 0; sparse 100000 100000", "over 1000 times their values"},
    };
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        char text[200];
        snprintf(text, sizeof text, "opset 18; tensor y f32[1] 1; %s; output y f32[2]",
                 refused[i][0]);
        assert_fails(run_draft(context, text), TN_BAD_FILE, refused[i][1]);
    }
}

static void unsigned_tensors_keep_every_bit(void **state)
{
    (void)state;
    static const char *const drafts[] = {
        "opset 18; input x u64[2] 18446744073709551615 7; typed k u64[] 9223372036854775809;"
        "Div x k -> y; Max x k -> z; output y u64[2] 1 0;"
        "output z u64[2] 18446744073709551615 9223372036854775809",
        "opset 18; typed a u64[1] 18446744073709551614; typed b u64[1] 2; Div a b -> y;"
        "output y u64[1] 9223372036854775807",
        "opset 18; typed a u32[2] 4000000000 1; typed b u16[2] 65535 2; Cast b -> c to=12;"
        "Add a c -> y; output y u32[2] 4000065535 3",
        "opset 18; input x u64[1] 1; tensor p i64[2] 1 0; tensor v u64[] 18446744073709551613;"
        "Pad x p v -> y; output y u64[2] 18446744073709551613 1",
    };
    run_all(drafts, COUNT_OF(drafts));
}

static void unsigned_tensors_reach_only_those_who_ask(void **state)
{
    (void)state;
    draft_options.flags = 0;
    assert_fails(
        run_draft(context, "opset 18; input x u16[1] 1; Cast x -> y to=1; output y f32[1] 1"),
        TN_UNSUPPORTED, "type uint16 without TN_ONNX_KEEP_UNSIGNED");
    session run;
    tn_node node;
    assert_ok(session_open(&run, context,
                           "opset 18; tensor v u32[2] 4000000000 1; tensor i i64[2] 0 1;"
                           "sparse 2000; Cast v -> y to=1; output y f32[2000]"));
    assert_int_equal(tn_parameters_count(run.set), 0);
    assert_ok(tn_onnx_node(run.builder, "y", &node));
    assert_fails(tn_onnx_node(run.builder, "v", &node), TN_UNSUPPORTED, "unsigned");
    session_close(&run);
    draft_options.flags = TN_ONNX_KEEP_UNSIGNED;
}

static void a_newer_opset_runs_unless_it_has_something_new(void **state)
{
    (void)state;
    const char *warnings = collect_warnings();
    assert_ok(run_draft(context, "opset 99;" X "LeakyRelu x -> y alpha=2.0; output y f32[2] -2 2"));
    assert_contains(warnings, "opset 99 is newer");
    tn_set_log(NULL, NULL);
    assert_fails(run_draft(context, "opset 99;" X "Relu x -> a alpha=2.0; Swoosh a -> b;"
                                    "Elu b -> y alp=1.0; output y f32[2]"),
                 TN_UNSUPPORTED, "attribute alpha of op Relu, op Swoosh, attribute alp of op Elu");
}

/* Repeats x as often as its second input says, and gives the attribute `note` as it arrives. */
static tn_status repeat(void *user, const tn_onnx_call *call)
{
    tn_onnx_attribute note = {.size = sizeof note};
    TN_TRY(tn_onnx_get_attribute(call, "note", &note));
    *(int64_t *)user = call->version;
    call->outputs[0] = tn_repeat(call->inputs[0], TN_SHAPE(*(const int64_t *)call->values[1]));
    call->outputs[call->output_count - 1] =
        tn_constant(call->graph, note.type, note.shape, note.data);
    return TN_OK;
}

static void the_application_supplies_ops(void **state)
{
    (void)state;
    int64_t version = 0;
    tn_onnx_op own = {sizeof own, 1 << 1, "my", "Repeat", repeat, &version}, standard = own;
    standard.domain = NULL;
    standard.name = "Add";
    draft_options.ops = (const tn_onnx_op *[]){&own, &standard};
    draft_options.op_count = 2;
#define TWICE "opset 18; opset 7 my;" X "input n i64[] 1; Sum n n -> m; output y f32[4] -1 2 -1 2;"
    static const char *const drafts[] = {
        TWICE "Add x m -> y z note=3; output z i64[] 3",
        TWICE "my.Repeat x m -> y z note=[0.5,2]; output z f32[2] 0.5 2",
        TWICE "function my.Repeat a b -> c d; end; my.Repeat x m -> y z note=[a,bc];"
              "output z u8[5] 97 0 98 99 0",
    };
    run_all(drafts, COUNT_OF(drafts));
    assert_int_equal(version, 7);
    assert_fails(run_draft(context, TWICE "my.Repeat x m -> y"), TN_NOT_FOUND,
                 "Repeat node 'node_y': attribute 'note' is missing");
    own.build = NULL;
    assert_fails(run_draft(context, drafts[0]), TN_BAD_ARGUMENT, "no function");
    draft_options.op_count = 0;
}

static void the_example_supplies_one(void **state)
{
    (void)state;
    write_draft("own.onnx", "opset 18; opset 1 example; input x f32[4]; output y f32[4];"
                            "example.Polynomial x -> y coefficients=[2.0,0,-1]");
    outcome result = shell("'%s/example-own_op' own.onnx cpu", TENON_EXAMPLE_FOLDER);
    assert_string_equal(assert_exits(result, 0).out, "-1 1 7 17\n");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(functions_are_inlined),
        cmocka_unit_test(functions_without_an_end_are_refused),
        cmocka_unit_test(sparse_tensors_become_dense),
        cmocka_unit_test(unsigned_tensors_keep_every_bit),
        cmocka_unit_test(unsigned_tensors_reach_only_those_who_ask),
        cmocka_unit_test(a_newer_opset_runs_unless_it_has_something_new),
        cmocka_unit_test(the_application_supplies_ops),
        cmocka_unit_test(the_example_supplies_one),
    };
    assert_ok(tn_open("cpu", &context));
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_close(context);
    return failures;
}
