/* Models through sessions: branches, loops, sequences, and shapes that depend on data. */
#include "draft.h"

#include <stdio.h>

static tn_context *context;

typedef struct example {
    size_t plans; /* in the first run; 1 is a model that needs no stage. 0 for any number */
    const char *model;
    const char *others[3]; /* further inputs and outputs, for the same session */
} example;

/* x doubles, and each value is kept, for as long as its sum stays below `limit`. */
#define DOUBLING                                                                                   \
    "tensor go bool[] 1; body b i c v; Add v v -> w; ReduceSum w -> s keepdims=0;"                 \
    "Less s limit -> d; yield d w w; Loop _ go x -> y all body=b;"

#define RUNNING_SUM "body b s r; Add s r -> t; yield t t;"

static const example examples[] = {
    /* What shapes and constants decide. */
    {1,
     .model = "opset 13; input x f32[n] 1 2; tensor two i64[] 2; Size x -> n; Equal n two -> c;"
              "then; Neg x -> a; yield a x; else; Abs x -> b; yield x b;"
              "If c -> y z then_branch=then else_branch=else; output y f32[2] -1 -2; output z "
              "f32[2] 1 2",
     {"input x f32[1] -3; output y f32[1] -3; output z f32[1] 3"}},
    {1,
     .model =
         "opset 13; input x f32[n] 1 2 3; tensor zero f32[] 0; Size x -> n;"
         "body b i c s; Gather x i -> e; Add s e -> t; yield c t t; Loop n _ zero -> y all body=b;"
         "output y f32[] 6; output all f32[3] 1 3 6",
     {"input x f32[1] 5; output y f32[] 5; output all f32[1] 5",
      "input x f32[0]; output y f32[] 0; output all f32[0]"}},
    {1, .model = "opset 13; input x f32[6] 1 2 3 4 5 6; tensor n i64[] 2; tensor one i64[] 1;"
                 "body b i c k; Add k one -> j; yield c j j; Loop n _ one -> last sizes body=b;"
                 "Reshape x sizes -> y; output y f32[2,3] 1 2 3 4 5 6"},
    {1,
     .model =
         "opset 13; input x f32[1] 1; tensor n i64[] 99; tensor two i64[] 2; tensor go bool[] 1;"
         "body outer i c v; body inner j d w; Add w x -> u; yield d u; Loop i _ v -> r body=inner;"
         "Less i two -> e; yield e r; Loop n go x -> y body=outer; output y f32[1] 4"},
    {1,
     .model =
         "opset 13; input x f32[4] 1 2 3 4; input n i64[] 2; tensor a i64[1] 0; tensor m i64[1] -1;"
         "Unsqueeze n a -> u; Concat u m -> s axis=0; Reshape x s -> y; output y f32[2,2] 1 2 3 4",
     {"input n i64[] 4; output y f32[4,1] 1 2 3 4"}},
    {1,
     .model = "opset 13; input x f32[2] 1 2; input k f32[1]; tensor k f32[1] 3; Mul x k -> y;"
              "output y f32[2] 3 6",
     {"input k f32[1] 2; output y f32[2] 2 4"}},
    {1, .model =
            "opset 8; input s f32[2,1] 0 10; input x f32[2,2,1] 1 2 3 4; tensor n i64[2] 2 "
            "1;" RUNNING_SUM "Scan n s x -> y all body=b num_scan_inputs=1; output y f32[2,1] 3 13;"
            "output all f32[2,2,1] 1 3 13 0"},

    /* Shapes from data. Two cuts share a stage, and only the shape of `big` passes to the next. */
    {2,
     .model =
         "opset 13; input x f32[n] 1 2; input k f32[1]; tensor k f32[1] 1; tensor zero i64[] 0;"
         "tensor one i64[] 1; Mul x k -> big; ReduceSum big -> s keepdims=0; Cast s -> a to=7;"
         "ReduceMax x -> m keepdims=0; Cast m -> b to=7; Range zero a one -> p; Range zero b one "
         "-> q;"
         "Shape big -> n; Concat p q n -> y axis=0; output y i64[6] 0 1 2 0 1 2",
     {"input x f32[3] 0 1 0; output y i64[3] 0 0 3", "input x f32[1] 0; output y i64[1] 1",
      "input x f32[1] 1; input k f32[1] 2; output y i64[4] 0 1 0 1"}},
    {2,
     .model =
         "opset 13; input x f32[2] 1 2; tensor zero f32[] 0; ReduceSum x -> s keepdims=0;"
         "Greater s zero -> c; then; Neg x -> a; yield a; else; Concat x x -> b axis=0; yield b;"
         "If c -> y then_branch=then else_branch=else; output y f32[2] -1 -2; output x f32[2] 1 2",
     {"input x f32[2] -1 0; output y f32[4] -1 0 -1 0"}},
    {0,
     .model =
         "opset 13; input x f32[2] 1 2; input c bool[] 1; Identity x -> same; then; Abs same -> a;"
         "Cast a -> s to=7; ConstantOfShape s -> z; Add z same -> r; yield r; else; yield same;"
         "If c -> y then_branch=then else_branch=else; output y f32[1,2] 1 2",
     {"input c bool[] 0; output y f32[2] 1 2",
      "input c bool[] 1; input x f32[2] -2 1; output y f32[2,2] -2 1 -2 1"}},

    {2,
     .model =
         "opset 13; input x f32[n] 0 5 0 7; input w f32[2] 3 3; NonZero x -> at; Transpose at -> t;"
         "GatherND x t -> y; Unique w -> u _ _ c; output y f32[2] 5 7; output u f32[1] 3; output c "
         "i64[1] 2",
     {"input x f32[2] 0 0; input w f32[2] 4 3; output y f32[0]; output u f32[2] 3 4; output c "
      "i64[2] 1 1",
      "input x f32[0]; output y f32[0]"}},
    {1, .model =
            "opset 13; input x f32[n] 1 2; tensor m bool[2] 0 1; NonZero m -> at; Gather x at -> y;"
            "output y f32[1,1] 2"},

    /* Loops as actions. */
    {0,
     .model = "opset 13; input x f32[2] 1 2; input limit f32[] 20;" DOUBLING
              "output y f32[2] 8 16; output all f32[3,2] 2 4 4 8 8 16",
     {"input limit f32[] 0; output y f32[2] 2 4; output all f32[1,2] 2 4"}},
    {0,
     .model = "opset 13; input n i64[] 3; input a f32[1] 1; input b f32[2] 2 3;"
              "body swap i c p q; yield c q p; Loop n _ a b -> y z body=swap;"
              "output y f32[2] 2 3; output z f32[1] 1",
     {"input n i64[] 0; output y f32[1] 1", "input n i64[] -1; output y f32[1] 1"}},
    {0, .model =
            "opset 13; input n i64[] 3; input x f32[1] 1; body b i c v; Cast i -> f to=1; Add x f "
            "-> e;"
            "Concat v e -> w axis=0; yield c w; Loop n _ x -> y body=b; output y f32[4] 1 1 2 3"},
    {2,
     .model =
         "opset 13; input x f32[1] 0; tensor n i64[] 1500; tensor one f32[] 1;"
         "body b i c v; Add v one -> w; yield c w; Loop n _ x -> y body=b; output y f32[1] 1500"},
    {0,
     .model = "opset 13; input s f32[2] 0 0; input x f32[2,n] 1 2 3 4 5 6;" RUNNING_SUM
              "Scan s x -> y all body=b num_scan_inputs=1 scan_input_axes=[-1] scan_output_axes=[1]"
              " scan_input_directions=[1] scan_output_directions=[1];"
              "output y f32[2] 6 15; output all f32[2,3] 6 5 3 15 11 6",
     {"input x f32[2,1] 1 2; output y f32[2] 1 2; output all f32[2,1] 1 2"}},
    {1,
     .model =
         "opset 13; input s f32[1] 1; input x f32[n,1] 2;" RUNNING_SUM
         "Scan s x -> y all body=b num_scan_inputs=1; output y f32[1] 3; output all f32[1,1] 3",
     {"input x f32[3,1] 1 1 1; output all f32[3,1] 2 3 4", "input x f32[0,1]; output y f32[1] 1"}},

    /* Sequences and optionals. */
    {0,
     .model = "opset 13; input x f32[5] 1 2 3 4 5; input k i64[] 2; tensor first i64[] 0;"
              "tensor last i64[] -1; SplitToSequence x k -> a; SequenceLength a -> n; SequenceAt a "
              "last -> t;"
              "SequenceErase a -> b; Identity b -> c; SequenceInsert c t first -> d;"
              "ConcatFromSequence d -> y axis=0; output y f32[5] 5 1 2 3 4; output n i64[] 3",
     {"input k i64[] 3; output y f32[5] 4 5 1 2 3; output n i64[] 2"}},
    {0, .model = "opset 17; input x f32[2,2] 1 2 3 4; tensor parts i64[2] 0 2; SplitToSequence x "
                 "parts -> e;"
                 "SequenceLength e -> n; SplitToSequence x -> a axis=1 keepdims=0; body m r w; Mul "
                 "r w -> p;"
                 "yield p; tensor ten f32[] 10; SequenceMap a ten -> b body=m;"
                 "ConcatFromSequence b -> y axis=0 new_axis=1; output y f32[2,2] 10 30 20 40; "
                 "output n i64[] 2"},
    {0,
     .model =
         "opset 13; input x f32[3] 1 2 3; tensor n i64[] 3; tensor a i64[1] 0; tensor one i64[1] 1;"
         "SequenceEmpty -> e; body b i c s; Add i one -> end; Slice x a end -> p;"
         "SequenceInsert s p -> t; yield c t; Loop n _ e -> all body=b;"
         "ConcatFromSequence all -> y axis=0; output y f32[6] 1 1 2 1 2 3"},
    {0,
     .model =
         "opset 18; input x f32[1] 7; input c bool[] 1; then; Optional x -> a; yield a; else;"
         "Optional -> b; yield b; If c -> o then_branch=then else_branch=else;"
         "OptionalHasElement o -> has; then; OptionalGetElement o -> v; yield v; else; Neg x -> w;"
         "yield w; If has -> y then_branch=then else_branch=else; output y f32[1] 7",
     {"input c bool[] 0; output y f32[1] -7"}},
};

static session open_running(const char *model, const tn_onnx_session_options *options)
{
    session opened;
    assert_ok(session_open(&opened, context, model));
    assert_ok(tn_onnx_session(opened.model, options, &opened.running));
    return opened;
}

static size_t count_plans(tn_session *running)
{
    size_t count = 0;
    for (tn_plan *plan; tn_session_plan(running, count, &plan) == TN_OK;)
        count++;
    return count;
}

static uint64_t plans_made(const tn_session *running)
{
    tn_session_info info = {.size = sizeof info};
    assert_ok(tn_session_get_info(running, &info));
    return info.plans_made;
}

static tn_status try_example(tn_session *running, const example *tried)
{
    TN_TRY(check_draft(running, tried->model));
    if (tried->plans && count_plans(running) != tried->plans)
        return tn_fail(TN_BAD_ARGUMENT, "it took %zu plans", count_plans(running));
    uint64_t made = plans_made(running);
    TN_TRY(check_draft(running, tried->model));
    if (plans_made(running) != made)
        return tn_fail(TN_BAD_ARGUMENT, "the second run made a plan");
    for (size_t i = 0; i < COUNT_OF(tried->others) && tried->others[i]; i++)
        TN_TRY(check_draft(running, tried->others[i]));
    tn_session_unset(running, NULL);
    return check_draft(running, tried->model);
}

static void sessions_give_the_right_outputs(void **state)
{
    (void)state;
    size_t failures = 0;
    for (const example *each = examples; each < examples + COUNT_OF(examples); each++) {
        session opened = open_running(each->model, NULL);
        if (try_example(opened.running, each) != TN_OK) {
            print_error("%s\n  in: %s\n", tn_last_error(), each->model);
            failures++;
        }
        session_close(&opened);
    }
    assert_int_equal(failures, 0);
}

/* It is given the values of the inputs that decide, and unrolls every loop. */
static void a_builder_gives_the_same(void **state)
{
    (void)state;
    for (const example *each = examples; each < examples + COUNT_OF(examples); each++) {
        if (strstr(each->model, "Sequence") || strstr(each->model, "Optional"))
            assert_fails(run_draft(context, each->model), TN_UNSUPPORTED, "a session runs them");
        else
            assert_int_equal(count_failing_drafts(context, &each->model, 1), 0);
    }
}

static void a_loop_ends_at_the_limit(void **state)
{
    (void)state;
    const char *model =
        "opset 13; input x f32[1] 1; input limit f32[] 30;" DOUBLING "output y f32[1] 32";
    tn_onnx_session_options options = {.size = sizeof options, .loop_limit = 5};
    session opened = open_running(model, &options);
    assert_ok(check_draft(opened.running, model));
    assert_fails(check_draft(opened.running, "input x f32[1] 0"), TN_UNSUPPORTED,
                 "Loop node 'node_y': the model's loops have not ended after 5 iterations");
    assert_ok(check_draft(opened.running, model));
    session_close(&opened);

    const char *endless = "opset 13; input x f32[1] 1; tensor go bool[] 1; body b i c v; yield c v;"
                          "Loop _ go x -> y body=b; output y f32[1] 1";
    opened = open_running(endless, &options);
    assert_fails(check_draft(opened.running, endless), TN_UNSUPPORTED, "after 5 iterations");
    session_close(&opened);
    assert_fails(run_draft(context, endless), TN_UNSUPPORTED, "loops that unroll to over");
}

static void a_failed_run_names_its_cause_and_spoils_nothing(void **state)
{
    (void)state;
    const char *model = "opset 13; input x f32[n] 1 2; input i i64[1] 1; tensor sizes i64[2] 3 2;"
                        "Gather sizes i -> s; Reshape x s -> y; output y f32[2] 1 2";
    static const struct {
        const char *inputs, *reason;
        tn_status status;
    } wrong[] = {
        {"input i i64[1] 0", "Reshape node 'node_y'", TN_BAD_ARGUMENT},
        {"input i i64[1] 2", "index", TN_BAD_INDEX},
        {"input x f32[1,2] 1 2", "the model takes [n]", TN_BAD_ARGUMENT},
        {"input x i64[2] 1 2", "the model takes f32", TN_BAD_ARGUMENT},
        {"input z f32[1] 1", "its inputs are: x [n], i [1]", TN_NOT_FOUND},
    };
    session opened = open_running(model, NULL);
    assert_fails(check_draft(opened.running, "input x f32[1] 1"), TN_NOT_FOUND, "\"i\" has not");
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        assert_ok(check_draft(opened.running, model));
        assert_fails(check_draft(opened.running, wrong[i].inputs), wrong[i].status,
                     wrong[i].reason);
    }
    assert_ok(check_draft(opened.running, model));
    session_close(&opened);
}

static void what_does_not_fit_is_refused(void **state)
{
    (void)state;
    static const char *const wrong[][2] = {
        {"SequenceConstruct x -> s; Neg s -> y", "s is a sequence, not a tensor"},
        {"SequenceConstruct x -> y", "y is a sequence, not a tensor"},
        {"SequenceAt x n -> y", "its input is a tensor, not a sequence"},
        {"SequenceConstruct x -> s; SequenceAt s n -> y", "position 2 is out of range"},
        {"SequenceConstruct x n -> s; SequenceAt s n -> y", "a sequence of f32 cannot hold i64"},
        {"SequenceEmpty -> s; ConcatFromSequence s -> y axis=0", "the sequence is empty"},
        {"tensor s i64[1] 70000; Expand x s -> e; SplitToSequence e -> y", "over 65536 tensors"},
        {"Optional -> o; OptionalGetElement o -> y", "the optional is empty"},
        {"body b i c v; Concat v v -> w axis=0; yield c w w; Loop n _ x -> z y body=b",
         "'w' changes its type or shape"},
        {"body b i c v; yield v v; Loop n _ x -> y body=b", "must be one integer or bool"},
        {"body b i v; yield v v; Loop n _ x -> y body=b", "its body has 2 inputs, not 3"},
        {"body b i c v; yield c; Loop n _ x -> y body=b", "its body has 1 outputs, not 2"},
        {"body b v; yield v; Scan x -> y body=b", "num_scan_inputs"},
        {"body b i c v; Neg y -> unread; yield c v; Loop n _ x -> y body=b", "a cycle"},
    };
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        char model[512];
        snprintf(model, sizeof model,
                 "opset 18; input x f32[1] 1; input n i64[] 2; %s; output y f32[1]", wrong[i][0]);
        session opened;
        tn_status status = session_open(&opened, context, model);
        if (status == TN_OK)
            assert_ok(tn_onnx_session(opened.model, NULL, &opened.running));
        assert_int_not_equal(status == TN_OK ? check_draft(opened.running, model) : status, TN_OK);
        assert_contains(tn_last_error(), wrong[i][1]);
        session_close(&opened);
    }
}

static void chosen_outputs_need_only_their_inputs(void **state)
{
    (void)state;
    const char *model = "opset 13; input x f32[n]; input other f32[n]; Neg x -> inner;"
                        "Cast inner -> s to=7; Reshape other s -> y; output y f32[1]";
    tn_onnx_session_options options = {.size = sizeof options,
                                       .outputs = (const char *[]){"inner", NULL}};
    session opened = open_running(model, &options);
    assert_ok(check_draft(opened.running, "input x f32[1] 1; output inner f32[1] -1"));
    assert_ok(check_draft(opened.running, "input x f32[1] 2; output inner f32[1] -2"));
    assert_int_equal(plans_made(opened.running), 1);
    tn_session *refused;
    options.outputs = (const char *[]){"outer", NULL};
    assert_fails(tn_onnx_session(opened.model, &options, &refused), TN_NOT_FOUND, "'outer'");
    session_close(&opened);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sessions_give_the_right_outputs),
        cmocka_unit_test(a_builder_gives_the_same),
        cmocka_unit_test(a_loop_ends_at_the_limit),
        cmocka_unit_test(a_failed_run_names_its_cause_and_spoils_nothing),
        cmocka_unit_test(what_does_not_fit_is_refused),
        cmocka_unit_test(chosen_outputs_need_only_their_inputs),
    };
    context = open_or_skip(argc > 1 ? argv[1] : "cpu", 0);
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    tn_close(context);
    return failures;
}
