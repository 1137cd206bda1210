/* Runs drafts through sessions, and compares their outputs in f64. */
#include "evaluate.h"

#include <math.h>
#include <stdio.h>

enum { LONGEST_TEXT = 4096 };

const char *evaluated_on = "cpu";

static evaluation evaluate_on(const char *devices, const char *text)
{
    tn_context *context = open_or_skip(devices, 0);
    evaluation run = {.set = tn_parameters_new(context)};
    assert_ok(tn_onnx_load(run.set, write_draft("model.onnx", text), &run.model));
    assert_ok(tn_onnx_session(run.model, NULL, &run.session));
    assert_ok(tn_session_run(run.session));
    return run;
}

evaluation evaluate(const char *format, ...)
{
    char text[LONGEST_TEXT];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    return evaluate_on(evaluated_on, text);
}

void evaluation_free(evaluation *run)
{
    tn_context *context = tn_session_context(run->session);
    while (run->array_count)
        free(run->arrays[--run->array_count]);
    tn_session_free(run->session);
    tn_onnx_free(run->model);
    tn_parameters_free(run->set);
    tn_close(context);
}

double *new_array(evaluation *run, int64_t count)
{
    assert_true(run->array_count < COUNT_OF(run->arrays));
    double *array = run->arrays[run->array_count++] = calloc((size_t)count + 1, sizeof *array);
    assert_non_null(array);
    return array;
}

static tn_shape output_shape(const evaluation *run, const char *name)
{
    tn_port_info port = {.size = sizeof port};
    assert_ok(tn_session_output(run->session, name, &port));
    return port.shape;
}

double *elements(evaluation *run, const char *name)
{
    tn_parameter_info stored = {.size = sizeof stored};
    tn_port_info port = {.size = sizeof port};
    bool is_stored = tn_parameters_find(run->set, name, &stored) == TN_OK;
    assert_true(is_stored || tn_session_output(run->session, name, &port) == TN_OK);
    tn_type type = is_stored ? stored.type : port.type;
    int64_t count = tn_shape_elements(is_stored ? stored.shape : port.shape);
    double *raw = new_array(run, count), *values = new_array(run, count);
    size_t bytes = (size_t)count * tn_type_size(type);
    assert_ok(is_stored ? tn_parameters_read(run->set, name, raw, bytes)
                        : tn_session_get(run->session, name, raw, bytes));
    tn_convert(values, TN_F64, raw, type, (size_t)count);
    return values;
}

/* norm(difference) / norm(expected), or infinity for another shape. */
static double error_of(evaluation *run, const char *name, tn_shape shape, const double *expected)
{
    if (!tn_shape_equal(output_shape(run, name), shape))
        return INFINITY;
    const double *actual = elements(run, name);
    double error = 0, size = 0;
    for (int64_t i = 0; i < tn_shape_elements(shape); i++) {
        error = hypot(error, actual[i] - expected[i]);
        size = hypot(size, expected[i]);
    }
    return error == 0 ? 0 : error / size;
}

void assert_output(evaluation *run, const char *name, tn_shape shape, const double *expected)
{
    double error = error_of(run, name, shape, expected);
    if (!(error <= 1e-5))
        fail_msg("%s, which should be %s, is off by %g", name, tn_shape_format(shape).text, error);
}

static evaluation evaluate_form(const spelling *entry, bool is_spelled)
{
    char text[LONGEST_TEXT], name[16], sizes[32];
    FILE *out = fmemopen(text, sizeof text, "w");
    assert_non_null(out);
    fputs("opset 25; opset 1 com.microsoft;", out);
    int used;
    for (const char *next = entry->operands;
         sscanf(next, " %15[^[]%31s%n", name, sizes, &used) == 2; next += used)
        fprintf(out, "tensor %s. f32%s; Cast %s. -> %s to=%d;", name, sizes, name, name,
                is_spelled ? 11 : 1);
    for (const char *output = entry->outputs; *output; output++)
        fprintf(out, "Cast %c -> %c. to=1; output %c. f32[];", *output, *output, *output);
    fputs(is_spelled ? entry->spelled : entry->nodes, out);
    assert_int_equal(fclose(out), 0);
    return evaluate_on(is_spelled ? "reference" : evaluated_on, text);
}

void assert_spellings(const spelling *list, size_t count)
{
    for (const spelling *entry = list; entry < list + count; entry++) {
        evaluation run = evaluate_form(entry, false), spelled = evaluate_form(entry, true);
        for (const char *output = entry->outputs; *output; output++) {
            const char name[] = {*output, '.', '\0'};
            double error =
                error_of(&run, name, output_shape(&spelled, name), elements(&spelled, name));
            if (!(error <= 1e-5))
                fail_msg("%c is off by %g in: %s", *output, error, entry->nodes);
        }
        evaluation_free(&run);
        evaluation_free(&spelled);
    }
}
