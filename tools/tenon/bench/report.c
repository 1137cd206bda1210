/* The results of `tenon bench` as a table, JSON and CSV. */
#include "bench.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

const char *const transpose_names[4] = {"none", "a", "b", "both"};

double result_speed(const result *entry)
{
    return fmax(1, entry->flops + entry->bytes) / entry->time.median;
}

short_text shape_format(extents shape)
{
    short_text formatted = {"-"};
    if (shape.tokens)
        snprintf(formatted.text, sizeof formatted.text, "%dx%dx%d", (int)shape.batch,
                 (int)shape.tokens, (int)shape.width);
    else if (shape.batch && shape.width)
        snprintf(formatted.text, sizeof formatted.text, "%dx%d", (int)shape.batch,
                 (int)shape.width);
    else if (shape.batch || shape.width)
        snprintf(formatted.text, sizeof formatted.text, "%d", (int)(shape.batch + shape.width));
    return formatted;
}

short_text milliseconds_format(double seconds)
{
    short_text formatted;
    int decimals = (int)fmin(6, fmax(0, 3 - floor(log10(seconds * 1e3))));
    snprintf(formatted.text, sizeof formatted.text, "%.*f", decimals, seconds * 1e3);
    return formatted;
}

static short_text rate_format(const result *entry)
{
    short_text formatted = {"-"};
    if (entry->flops > 0)
        snprintf(formatted.text, sizeof formatted.text, "%.3f TFLOP/s",
                 entry->flops / entry->time.median * 1e-12);
    else if (entry->bytes > 0)
        snprintf(formatted.text, sizeof formatted.text, "%.1f GB/s",
                 entry->bytes / entry->time.median * 1e-9);
    return formatted;
}

void put_marks(FILE *stream, const result *entry)
{
    if (entry->info->kind == TN_DEVICE_SOFTWARE)
        fputs(" [software]", stream);
    if (entry->fallback_ops)
        fprintf(stream, " [fallback: %" PRIu64 " ops]", entry->fallback_ops);
}

static double worst_call(const result *entry)
{
    return fmax(entry->new_shape_time.most, entry->time.most);
}

/* ---- The table ------------------------------------------------------------------------------ */

void print_table_heading(void)
{
    printf("%-15s %-11s %-10s %-9s %9s %7s %15s %7s %10s %8s %8s\n", "workload", "shape", "device",
           "precision", "median ms", "spread", "rate", "ratio", "memory", "first s", "error");
}

void print_table_row(const result *entry)
{
    int column = 15;
    put_printable(stdout, entry->workload, column);
    if ((int)strlen(entry->workload) > column)
        printf("\n%*s", column, "");
    printf(" %-11s %-10s %-9s ", shape_format(entry->shape).text, entry->device,
           tn_precision_name(entry->precision));
    if (entry->failure || isnan(entry->time.median)) {
        puts(entry->failure ? "   failed" : " compiled");
        return;
    }
    double spread = 100 * (entry->time.most - entry->time.least) / entry->time.median;
    printf("%9s %6.1f%% %15s ", milliseconds_format(entry->time.median).text, spread,
           rate_format(entry).text);
    if (isnan(entry->ratio))
        printf("%7s", "-");
    else
        printf("%7.3g", entry->ratio);
    printf(" %10s %8.2f %8.1e", bytes_format(entry->peak_bytes).text, entry->first_result_seconds,
           entry->error);
    if (!isnan(entry->resident_bytes))
        printf(" [resident: %s]", bytes_format((uint64_t)entry->resident_bytes).text);
    if (!isnan(entry->new_shape_time.median))
        printf(" [new shape: %s ms; worst: %s ms; %" PRIu64 " calls over 10 ms]",
               milliseconds_format(entry->new_shape_time.median).text,
               milliseconds_format(worst_call(entry)).text, entry->slow_calls);
    put_marks(stdout, entry);
    putchar('\n');
    fflush(stdout);
}

/* ---- JSON and CSV --------------------------------------------------------------------------- */

static json_t *text_or_null(const char *text)
{
    return text ? json_text(text) : json_null();
}

static json_t *rate_or_null(double work, const result *entry)
{
    return json_measure(work > 0 ? work / entry->time.median : NAN);
}

static json_t *result_as_json(const result *entry)
{
    bool varies = !isnan(entry->new_shape_time.median);
    const struct {
        const char *key;
        json_t *value;
    } fields[] = {
        {"workload", json_text(entry->workload)},
        {"device", json_text(entry->device)},
        {"device_list", json_text(entry->list)},
        {"device_name", json_text(entry->info->name)},
        {"kind", json_text(device_kind_name(entry->info->kind))},
        {"precision", json_text(tn_precision_name(entry->precision))},
        {"batch", json_integer(entry->shape.batch)},
        {"width", json_integer(entry->shape.width)},
        {"transpose", json_text(transpose_names[entry->shape.transpose])},
        {"ranks", json_integer(entry->ranks)},
        {"median_ms", json_measure(entry->time.median * 1e3)},
        {"min_ms", json_measure(entry->time.least * 1e3)},
        {"max_ms", json_measure(entry->time.most * 1e3)},
        {"tflop_per_s", rate_or_null(entry->flops * 1e-12, entry)},
        {"gb_per_s", rate_or_null(entry->bytes * 1e-9, entry)},
        {"ratio", json_measure(entry->ratio)},
        {"peak_bytes", json_integer((json_int_t)entry->peak_bytes)},
        {"first_result_ms", json_measure(entry->first_result_seconds * 1e3)},
        {"kernels", json_integer((json_int_t)entry->kernels)},
        {"fallback_ops", json_integer((json_int_t)entry->fallback_ops)},
        {"error", json_measure(entry->error)},
        {"update_error", json_measure(entry->update_error)},
        {"checked_against", text_or_null(entry->checked_against)},
        {"failure", text_or_null(entry->failure)},
        {"resident_bytes", isnan(entry->resident_bytes)
                               ? json_null()
                               : json_integer((json_int_t)entry->resident_bytes)},
        {"layers", json_integer(entry->shape.layers)},
        {"heads", json_integer(entry->shape.heads)},
        {"tokens", json_integer(entry->shape.tokens)},
        {"vocabulary", json_integer(entry->shape.vocabulary)},
        {"key_heads", json_integer(entry->shape.key_heads)},
        {"hidden", json_integer(entry->shape.hidden)},
        {"gradient", json_boolean(entry->shape.gradient)},
        {"recompute", json_boolean(entry->shape.recompute)},
        {"new_shape_ms", json_measure(entry->new_shape_time.median * 1e3)},
        {"known_shape_ms", json_measure(varies ? entry->time.median * 1e3 : NAN)},
        {"worst_ms", json_measure(varies ? worst_call(entry) * 1e3 : NAN)},
        {"slow_calls", varies ? json_integer((json_int_t)entry->slow_calls) : json_null()},
    };
    json_t *object = allocated(json_object());
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        json_object_set_new(object, fields[i].key, allocated(fields[i].value));
    return object;
}

json_t *results_as_json(const result *results, size_t count)
{
    json_t *array = allocated(json_array());
    for (size_t i = 0; i < count; i++)
        json_array_append_new(array, result_as_json(&results[i]));
    return array;
}

static void put_csv_text(const char *given)
{
    char *printable = printable_text(given);
    const char *text = printable;
    bool quoted = strpbrk(text, ",\"\n");
    fputs(quoted ? "\"" : "", stdout);
    if (*text && strchr("=+-@", *text))
        putchar('\''); /* a spreadsheet would take it for a formula */
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
    free(printable);
    fputs(quoted ? "\"" : "", stdout);
}

static void print_csv_line(json_t *object, bool heading)
{
    const char *key, *separator = "";
    json_t *value;
    json_object_foreach (object, key, value) {
        fputs(separator, stdout);
        separator = ",";
        if (heading || json_is_string(value))
            put_csv_text(heading ? key : json_string_value(value));
        else if (!json_is_null(value))
            json_dumpf(value, stdout, JSON_ENCODE_ANY | JSON_REAL_PRECISION(6));
    }
    putchar('\n');
}

void print_csv(const json_t *results)
{
    print_csv_line(json_array_get(results, 0), true);
    for (size_t i = 0; i < json_array_size(results); i++)
        print_csv_line(json_array_get(results, i), false);
}
