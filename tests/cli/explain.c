/* Plan explanations, from the command and from the library. */
#include "support/command.h"

#include <locale.h>
#include <signal.h>
#include <stdio.h>
#include <tenon/explain.h>
#include <tenon/ops.h>

#define BENCH "tenon bench --seconds 0 --batch 6 --width 37"

static void says_why_each_op_fell_back(void **state)
{
    (void)state;
    outcome run = assert_exits(shell(BENCH " select --device crooked --explain"), 0);
    assert_contains(run.out, "(fallback)");
    assert_contains(run.out, "refused by crooked:0: has no select");

    run = assert_exits(shell(BENCH " select --device crooked --explain --json"), 0);
    assert_contains(run.err, "refused by crooked:0: has no select");
    json_t *step, *plan = json_array_get(json_object_get(run.json, "plans"), 0);
    assert_string_equal(text_field(plan, "title"), "select on crooked:0");
    size_t index;
    double fallen_back = 0;
    json_array_foreach (json_object_get(plan, "steps"), index, step) {
        bool fallback = json_is_true(json_object_get(step, "fallback"));
        assert_int_equal(json_array_size(json_object_get(step, "refusals")), fallback);
        assert_true(!fallback || number_field(step, "duration_ms") > 0);
        fallen_back += fallback;
    }
    assert_true(fallen_back > 0 && fallen_back == number_field(plan, "fallback_ops"));
}

static void plans_share_a_trace_and_a_drawing(void **state)
{
    (void)state;
    assert_exits(shell(BENCH " softmax chain --device cpu --trace run.json --graphviz run.dot"), 0);
    json_t *event, *trace = assert_exits(shell("cat run.json"), 0).json;
    size_t index, spans[3] = {0};
    json_array_foreach (json_object_get(trace, "traceEvents"), index, event) {
        assert_in_range(number_field(event, "pid"), 1, 2);
        if (strcmp(text_field(event, "ph"), "X") == 0 && number_field(event, "dur") >= 0)
            spans[(size_t)number_field(event, "pid")]++;
    }
    assert_int_equal(spans[1], 1);
    assert_int_equal(spans[2], 10);
    assert_string_equal(shell("dot -Tplain run.dot | grep -c '^graph'").out, "2\n");
    assert_string_equal(shell("dot -Tplain run.dot | grep -c '^edge'").out, "9\n");
}

static void text_stays_text_in_a_drawing(void **state)
{
    (void)state;
    shell(BENCH " softmax --device crooked:kind=%d --graphviz odd.dot", TN_OP_SOFTMAX);
    outcome drawn = shell("dot -Tsvg odd.dot | xmllint --nonet --xpath 'string(/*)' -");
    assert_contains(assert_exits(drawn, 0).out, "\"odd\" \\ <b> & ?");
}

static void a_trace_that_cannot_be_written_is_an_error(void **state)
{
    (void)state;
    outcome run = assert_exits(shell(BENCH " softmax --device cpu --trace no/run.json"), 1);
    assert_contains(run.err, "no/run.json: cannot write");
}

/* The limit on a file's size kills the process in the middle of writing. */
static void a_kill_while_writing_keeps_the_old_report(void **state)
{
    (void)state;
    static const char *const flags[] = {"trace", "graphviz", "svg"};
    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        outcome run = shell("echo old >report; (ulimit -c 0 && ulimit -f 1 && exec " BENCH
                            " mlp softmax --batch 2 --device cpu "
                            "--%s report >/dev/null 2>&1); status=$?; cat report; exit $status",
                            flags[i]);
        assert_string_equal(assert_exits(run, 128 + SIGXFSZ).out, "old\n");
    }
}

static void decimal_commas_change_nothing(void **state)
{
    (void)state;
    assert_exits(shell("localedef -i de_DE -f ISO-8859-1 ./commas"), 0);
    setenv("LOCPATH", scratch_folder(), true);

    tn_context *context = open_or_skip("cpu", 0);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_output(tn_exp(tn_input(graph, "x", TN_F32, TN_SHAPE(1))), "y");
    tn_plan *plan;
    assert_ok(tn_compile(graph, NULL, &plan));
    assert_ok(tn_plan_set(plan, "x", &(float){1}, sizeof(float)));
    assert_ok(tn_plan_profile(plan));

    char *plain, *german, half[8];
    for (tn_explain_format format = TN_EXPLAIN_TEXT; format <= TN_EXPLAIN_TRACE; format++) {
        assert_ok(tn_plan_explain(plan, format, NULL, &plain));
        assert_non_null(setlocale(LC_NUMERIC, "commas"));
        assert_ok(tn_plan_explain(plan, format, NULL, &german));
        snprintf(half, sizeof half, "%.1f", 0.5);
        setlocale(LC_NUMERIC, "C");
        assert_string_equal(half, "0,5");
        assert_string_equal(german, plain);
        free(german);
        free(plain);
    }
    assert_fails(tn_plan_explain(plan, 4, NULL, &plain), TN_BAD_ARGUMENT, "format");
    tn_plan_free(plan);
    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(says_why_each_op_fell_back),
        cmocka_unit_test(plans_share_a_trace_and_a_drawing),
        cmocka_unit_test(text_stays_text_in_a_drawing),
        cmocka_unit_test(a_trace_that_cannot_be_written_is_an_error),
        cmocka_unit_test(a_kill_while_writing_keeps_the_old_report),
        cmocka_unit_test(decimal_commas_change_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
