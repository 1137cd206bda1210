/* Fails each allocation, protobuf-c's too, and each call of a plugin, while models are loaded, run,
 * generated with and exported. */
#include "onnx/draft.h"
#include "onnx/tiny_decoder.h"
#include "support/files.h"
#include "turns.h"

/* Weights of each kind of storage, a branch, and shapes that are folded and that are run. */
static const char model[] =
    "opset 13; input x f32[1,1,2,2] 1 2 3 4; input s i64[2] -1 1; tensor w f32[1,1,1,1] 2;"
    "typed k f32[4] 1 1 1 2; external e u8[1] location=w.bin; tensor c bool[] 1;"
    "Conv x w -> a; Resize a _ k -> b mode=linear; Neg s -> t; Reshape b t -> f;"
    "then; Einsum f -> g equation=ij->i; yield g; else; yield f;"
    "If c -> h then_branch=then else_branch=else; Shape h -> n; Cast e -> u to=1;"
    "Add h u -> v; Reshape v n -> y; output y f32[1] 105";

/* run_draft compares the output itself. */
static tn_status import(tn_context *context, float *result)
{
    *result = 0;
    return run_draft(context, model);
}

static tn_status build_layers(void *user, tn_graph *graph, int64_t batch)
{
    (void)user;
    tn_node x = tn_linear(tn_input(graph, "x", TN_F32, TN_SHAPE(batch, 2, 32)), "l", 32);
    x = tn_attention(x, x, tn_layer_norm(tn_gelu(x), "n", 1e-5), NULL, NULL);
    tn_output(tn_concat((tn_node[]){x, tn_fill(graph, TN_F32, tn_node_shape(x), 1)}, 2, 0), "y");
    return TN_OK;
}

static tn_status put_weights_on_device(tn_parameters *set)
{
    tn_plan *plan = NULL;
    tn_graph *graph = set ? tn_graph_new(set) : NULL;
    if (!graph)
        return tn_fail(TN_OUT_OF_MEMORY, "no graph");
    tn_output(tn_linear(tn_fill(graph, TN_F32, TN_SHAPE(1, 32), 1), "l", 32), "y");
    tn_status status = tn_compile(graph, NULL, &plan);
    status = status ? status : tn_plan_run(plan);
    status = status ? status : tn_plan_wait(plan);
    tn_plan_free(plan);
    tn_graph_free(graph);
    return status;
}

static tn_status export_and_describe(tn_context *context, float *result)
{
    char *description = NULL;
    tn_parameters *set = tn_parameters_new(context);
    tn_status status = put_weights_on_device(set);
    if (status == TN_OK)
        status =
            tn_onnx_export_batched(set, build_layers, NULL, "exported.onnx", TN_ONNX_EXTERNAL_DATA);
    if (status == TN_OK)
        status = tn_file_describe("exported.onnx", &description);
    *result = description && strstr(description, "\"Gelu\": 1");
    free(description);
    tn_parameters_free(set);
    return status;
}

static void each_allocation_of_an_export_fails(void **state)
{
    (void)state;
    trials plan = prepare_trials("cpu:threads=1", export_and_describe);
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 20);
}

/* A cut, a Scan that turns out to be long, a Loop that grows its stack, and a sequence. */
static const char staged_model[] =
    "opset 13; input x f32[n] 0 2 3; input count i64[] 3; tensor w f32[1] 2; tensor zero f32[] 0;"
    "Exp w -> e; Cast x -> c to=9; Compress x c -> kept; body add s r; Add s r -> t; yield t t;"
    "Scan zero kept -> sum sums body=add num_scan_inputs=1; body twice i go v; Mul v w -> u;"
    "yield go u u; Loop count _ sums -> last all body=twice; SplitToSequence all -> rows;"
    "ConcatFromSequence rows -> y axis=1; output y f32[1,6] 4 10 8 20 16 40; output e f32[1] "
    "7.389056";

static bool can_go_on(tn_context *context, tn_status status)
{
    assert_true(strlen(tn_last_error()) > 0);
    return status != TN_DEVICE_LOST && settle(context) == TN_OK;
}

/* After a failure the same session has to work. */
static tn_status run_in_stages(tn_context *context, float *result)
{
    *result = 0;
    session opened;
    tn_status status = session_open(&opened, context, staged_model);
    if (status == TN_OK)
        status = tn_onnx_session(opened.model, NULL, &opened.running);
    if (status == TN_OK && (status = check_draft(opened.running, staged_model)) != TN_OK &&
        can_go_on(context, status)) {
        assert_ok(check_draft(opened.running, staged_model));
        tn_fail(status, "the first run failed");
    }
    session_close(&opened);
    return status;
}

static void each_allocation_of_a_session_fails(void **state)
{
    (void)state;
    trials plan = prepare_trials("cpu:threads=1", run_in_stages);
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 200);
}

/* After a failure the same decoder has to give the token. */
static tn_status generate(tn_context *context, float *result)
{
    *result = 0;
    session opened;
    tn_decoder *decoder = NULL;
    const tn_sampling sampling = {sizeof sampling, 1, &(int32_t){5}, .temperature = 3};
    tn_status status = session_open(&opened, context, decoder_model);
    status = status ? status : tn_onnx_decoder(opened.model, NULL, &decoder);
    status = status ? status : tn_decoder_set_sampling(decoder, &sampling);
    status = status ? status : tn_decoder_append(decoder, 0, (int32_t[]){1, 0}, 2);
    for (int32_t step = 0, token; status == TN_OK && step < 2; step++) {
        if ((status = tn_decoder_next(decoder, 1, &token)) != TN_OK && can_go_on(context, status)) {
            assert_ok(tn_decoder_next(decoder, 1, &token));
            tn_fail(status, "the first step failed");
        }
        *result = 2 * *result + (float)token;
    }
    tn_decoder_info info = {.size = sizeof info};
    if (status == TN_OK) {
        assert_ok(tn_decoder_get_info(decoder, &info));
        assert_true(info.flags == 0 && info.capacity == 12);
    }
    tn_decoder_free(decoder);
    session_close(&opened);
    return status;
}

static void each_allocation_of_a_decoder_fails(void **state)
{
    (void)state;
    trials plan = prepare_trials("cpu:threads=1", generate);
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 200);
}

static void each_allocation_fails(void **state)
{
    (void)state;
    assert_exits(shell("printf A >w.bin"), 0);
    trials plan = prepare_trials("cpu:threads=1", import);
    watch_allocations_of("libprotobuf-c");
    fail_in_turn(&plan, FAULT_ALLOCATION, 1, 200);
}

static void each_plugin_call_fails(void **state)
{
    fail_plugin_calls(run_in_stages, *state, 50);
    fail_plugin_calls(generate, *state, 50);
    fail_plugin_calls(export_and_describe, *state, 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        {"each_plugin_call_fails", each_plugin_call_fails, NULL, say_where, "fail"},
        {"the_device_is_lost_at_each_call", each_plugin_call_fails, NULL, say_where, "lose"},
        cmocka_unit_test_teardown(each_allocation_fails, say_where),
        cmocka_unit_test_teardown(each_allocation_of_a_session_fails, say_where),
        cmocka_unit_test_teardown(each_allocation_of_a_decoder_fails, say_where),
        cmocka_unit_test_teardown(each_allocation_of_an_export_fails, say_where)};
    return cmocka_run_group_tests(tests, enter_scratch_folder, NULL);
}
