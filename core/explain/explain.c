/* Describes a plan as text, JSON, a Graphviz graph or a Chrome trace. */
#include "base/check.h"
#include "base/float_mode.h"
#include "base/printable.h"
#include "formats/describe.h"

#include <inttypes.h>
#include <jansson.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/explain.h>

typedef struct report {
    FILE *stream;
    bool out_of_memory;
    const char *title;
    tn_plan_info plan;
    tn_step_info *steps;
    size_t step_count;
    double busy, span; /* seconds: the steps' times added up, and the end of the last */
} report;

static double duration(const tn_step_info *step)
{
    return step->time.end - step->time.start;
}

static json_t *whole_text(const char *text)
{
    return json_from_text(text, strlen(text));
}

/* Writes `text` with `line_break` for each newline, as part of a Graphviz string if `quoted`. */
static void put_text(report *out, const char *text, const char *line_break, bool quoted)
{
    json_t *value = whole_text(text);
    out->out_of_memory |= !value;
    for (const char *next = value ? json_string_value(value) : ""; *next; next++) {
        size_t unprintable = unprintable_length(next);
        if (*next == '\n')
            fputs(next[1] ? line_break : "", out->stream);
        else if (unprintable)
            fputc(' ', out->stream);
        else if (quoted && *next == '&')
            fputs("&amp;", out->stream);
        else if (quoted && strchr("\"\\", *next))
            fprintf(out->stream, "\\%c", *next);
        else
            fputc(*next, out->stream);
        next += unprintable ? unprintable - 1 : 0;
    }
    json_decref(value);
}

/* The first step on the same device, which stands for that device. */
static size_t device_number(const report *out, size_t index)
{
    size_t first = 0;
    while (strcmp(out->steps[first].device, out->steps[index].device) != 0)
        first++;
    return first;
}

/* ---- Text ----------------------------------------------------------------------------------- */

#define DETAIL_INDENT "                                                  "

static void put_text_step(report *out, size_t index)
{
    const tn_step_info *step = &out->steps[index];
    double seconds = duration(step);
    fprintf(out->stream, "%4zu %5" PRIu64 "  %-11s", index, step->level, step->device);
    if (seconds > 0)
        fprintf(out->stream, " %10.1f %5.1f%% %7.1f  ", seconds * 1e6, 100 * seconds / out->busy,
                (double)step->bytes / seconds * 1e-9);
    else
        fprintf(out->stream, " %10s %6s %7s  ", "-", "-", "-");
    fprintf(out->stream, "%s%s", step->op, *step->nodes ? ": " : "");
    put_text(out, step->nodes, " ", false);
    if (step->flags & TN_STEP_COPY)
        fprintf(out->stream, " (%" PRIu64 " bytes)", step->bytes);
    fputs(step->flags & TN_STEP_SETUP ? " (set-up)" : "", out->stream);
    fputs(step->flags & TN_STEP_FALLBACK ? " (fallback)" : "", out->stream);
    if (*step->shapes)
        fprintf(out->stream, "\n" DETAIL_INDENT "%s", step->shapes);
    if (*step->kernel) {
        fputs(" by ", out->stream);
        put_text(out, step->kernel, " ", false);
    }
    if (*step->refusals) {
        fputs("\n" DETAIL_INDENT "refused by ", out->stream);
        put_text(out, step->refusals, "\n" DETAIL_INDENT "refused by ", false);
    }
    fputc('\n', out->stream);
}

static void write_text(report *out)
{
    put_text(out, out->title, " ", false);
    fprintf(out->stream,
            ": %" PRIu64 " kernel%s, %" PRIu64 " falling back, %" PRIu64
            " bytes copied between devices, %.1f MiB, %s precision",
            out->plan.kernels, out->plan.kernels == 1 ? "" : "s", out->plan.fallback_ops,
            out->plan.copied_bytes, (double)out->plan.memory / (1 << 20),
            tn_precision_name(out->plan.precision));
    if (out->span > 0)
        fprintf(out->stream, ", %.1f us", out->span * 1e6);
    fprintf(out->stream, "\nstep level  %-11s %10s %6s %7s  op\n", "device", "us", "share", "GB/s");
    for (size_t i = 0; i < out->step_count; i++)
        put_text_step(out, i);
}

/* ---- Graphviz ------------------------------------------------------------------------------- */

static void put_label_line(report *out, const char *text)
{
    put_text(out, text, "\\l", true);
    fputs(*text ? "\\l" : "", out->stream);
}

static void write_graphviz(report *out)
{
    fputs("digraph plan {\n  label=\"", out->stream);
    put_text(out, out->title, " ", true);
    fputs("\";\n  node [shape=box, style=filled, colorscheme=pastel19];\n", out->stream);
    for (size_t i = 0; i < out->step_count; i++) {
        const tn_step_info *step = &out->steps[i];
        size_t colour = 1;
        for (size_t earlier = device_number(out, i); earlier-- > 0;)
            colour += device_number(out, earlier) == earlier;
        fprintf(out->stream, "  step%zu [fillcolor=%zu, label=\"%s on %s", i, colour % 9 + 1,
                step->op, step->device);
        if (duration(step) > 0)
            fprintf(out->stream, ", %.1f us", duration(step) * 1e6);
        fputs("\\l", out->stream);
        put_label_line(out, step->nodes);
        put_label_line(out, step->shapes);
        put_label_line(out, step->kernel);
        put_label_line(out, step->refusals);
        fputs("\"];\n", out->stream);
        for (size_t need = 0; need < step->need_count; need++)
            fprintf(out->stream, "  step%" PRIu32 " -> step%zu;\n", step->needs[need], i);
    }
    fputs("}\n", out->stream);
}

/* ---- JSON and traces ------------------------------------------------------------------------ */

static void append(report *out, json_t *array, json_t *value)
{
    out->out_of_memory |= json_array_append_new(array, value) != 0;
}

static void dump(report *out, json_t *value)
{
    out->out_of_memory |=
        json_dumpf(value, out->stream, JSON_INDENT(1) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    fputc('\n', out->stream);
    json_decref(value);
}

static json_t *step_as_json(report *out, const tn_step_info *step)
{
    json_t *refusals = json_array(), *needs = json_array();
    for (const char *line = step->refusals; *line;) {
        size_t length = strcspn(line, "\n");
        append(out, refusals, json_from_text(line, length));
        line += length + (line[length] == '\n');
    }
    for (size_t i = 0; i < step->need_count; i++)
        append(out, needs, json_integer(step->needs[i]));
    return json_pack("{s:s, s:o, s:s, s:s, s:o, s:o, s:b, s:b, s:I, s:I, s:o, s:f, s:f}", "op",
                     step->op, "nodes", whole_text(step->nodes), "shapes", step->shapes, "device",
                     step->device, "kernel", whole_text(step->kernel), "refusals", refusals,
                     "fallback", step->flags & TN_STEP_FALLBACK, "setup",
                     step->flags & TN_STEP_SETUP, "level", (json_int_t)step->level, "bytes",
                     (json_int_t)step->bytes, "needs", needs, "start_ms", step->time.start * 1e3,
                     "duration_ms", duration(step) * 1e3);
}

static void write_json(report *out)
{
    json_t *steps = json_array();
    for (size_t i = 0; i < out->step_count; i++)
        append(out, steps, step_as_json(out, &out->steps[i]));
    dump(out, json_pack("{s:o, s:s, s:I, s:I, s:I, s:I, s:o}", "title", whole_text(out->title),
                        "precision", tn_precision_name(out->plan.precision), "kernels",
                        (json_int_t)out->plan.kernels, "fallback_ops",
                        (json_int_t)out->plan.fallback_ops, "copied_bytes",
                        (json_int_t)out->plan.copied_bytes, "memory_bytes",
                        (json_int_t)out->plan.memory, "steps", steps));
}

static json_t *naming_event(const char *what, size_t row, const char *name)
{
    return json_pack("{s:s, s:s, s:i, s:I, s:{s:o}}", "ph", "M", "name", what, "pid", 1, "tid",
                     (json_int_t)row, "args", "name", whole_text(name));
}

static void write_trace(report *out)
{
    json_t *events = json_array();
    append(out, events, naming_event("process_name", 0, out->title));
    for (size_t i = 0; i < out->step_count; i++) {
        const tn_step_info *step = &out->steps[i];
        size_t row = device_number(out, i);
        if (row == i)
            append(out, events, naming_event("thread_name", row, step->device));
        append(out, events,
               json_pack("{s:s, s:o, s:s, s:i, s:I, s:f, s:f, s:o}", "ph", "X", "name",
                         whole_text(*step->nodes ? step->nodes : step->op), "cat", step->op, "pid",
                         1, "tid", (json_int_t)row, "ts", step->time.start * 1e6, "dur",
                         duration(step) * 1e6, "args", step_as_json(out, step)));
    }
    dump(out, json_pack("{s:o}", "traceEvents", events));
}

/* ---- The entry point ------------------------------------------------------------------------ */

static tn_status read_steps(tn_plan *plan, report *out)
{
    for (; out->step_count < out->plan.steps; out->step_count++) {
        tn_step_info *step = &out->steps[out->step_count];
        step->size = sizeof *step;
        TN_TRY(tn_plan_step(plan, out->step_count, step));
        out->busy += duration(step);
        out->span = step->time.end > out->span ? step->time.end : out->span;
    }
    return TN_OK;
}

tn_status tn_plan_explain(tn_plan *plan, tn_explain_format format, const char *title, char **text)
{
    static void (*const writers[])(report *) = {
        [TN_EXPLAIN_TEXT] = write_text,
        [TN_EXPLAIN_JSON] = write_json,
        [TN_EXPLAIN_GRAPHVIZ] = write_graphviz,
        [TN_EXPLAIN_TRACE] = write_trace,
    };
    REQUIRE(plan && text, "tn_plan_explain needs a plan and a place for the text");
    *text = NULL;
    REQUIRE((size_t)format < COUNT_OF(writers), "unknown format %d of explanation", (int)format);

    USE_DEFAULT_FLOAT_MODE();
    report out = {.title = title ? title : "plan", .plan.size = sizeof out.plan};
    tn_plan_get_info(plan, &out.plan);
    size_t length;
    out.steps = calloc(out.plan.steps + 1, sizeof *out.steps);
    out.stream = open_memstream(text, &length);
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    out.out_of_memory = !out.steps || !out.stream || !plain;

    tn_status status = out.out_of_memory ? TN_OUT_OF_MEMORY : read_steps(plan, &out);
    if (status == TN_OK) {
        locale_t previous = uselocale(plain);
        writers[format](&out);
        uselocale(previous);
        out.out_of_memory |= ferror(out.stream) != 0;
    }
    if (out.stream)
        out.out_of_memory |= fclose(out.stream) != 0;
    if (plain)
        freelocale(plain);
    free(out.steps);
    if (out.out_of_memory)
        status = out_of_memory();
    if (status != TN_OK) {
        free(*text);
        *text = NULL;
    }
    return status;
}
