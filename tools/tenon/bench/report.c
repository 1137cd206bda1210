/* The results of `tenon bench` as a table, JSON, CSV and an SVG chart. */
#include "bench.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

const char *const transpose_names[4] = {"none", "a", "b", "both"};

static short_text shape_format(extents shape)
{
    short_text formatted = {"-"};
    if (shape.batch && shape.width)
        snprintf(formatted.text, sizeof formatted.text, "%dx%d", (int)shape.batch,
                 (int)shape.width);
    else if (shape.batch || shape.width)
        snprintf(formatted.text, sizeof formatted.text, "%d", (int)(shape.batch + shape.width));
    return formatted;
}

/* Four digits, without an exponent. */
static short_text milliseconds_format(double seconds)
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

/* What a reader must know before comparing this result with others. */
static void put_marks(FILE *stream, const result *entry)
{
    if (entry->info->kind == TN_DEVICE_SOFTWARE)
        fputs(" [software]", stream);
    if (entry->fallback_ops)
        fprintf(stream, " [fallback: %" PRIu64 " ops]", entry->fallback_ops);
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
    if ((int)strlen(entry->workload) > column)
        printf("%s\n%*s", entry->workload, column, "");
    else
        printf("%-*s", column, entry->workload);
    printf(" %-11s %-10s %-9s ", shape_format(entry->shape).text, entry->device,
           tn_precision_name(entry->precision));
    if (entry->failure) {
        puts("   failed");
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

static void put_csv_text(const char *text)
{
    bool quoted = strpbrk(text, ",\"\r\n");
    fputs(quoted ? "\"" : "", stdout);
    if (*text && strchr("=+-@\t\r", *text))
        putchar('\''); /* a spreadsheet would take it for a formula */
    for (; *text; text++) {
        if (*text == '"')
            putchar('"');
        putchar(*text);
    }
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
        else if (json_is_number(value))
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

/* ---- The chart ------------------------------------------------------------------------------ */

enum { LINE = 20, GAP = 10, LABEL_WIDTH = 230, BAR_WIDTH = 300, CHART_WIDTH = 980 }; /* pixels */

static void put_xml_text(FILE *stream, const char *text)
{
    json_t *valid = json_text(text);
    for (const char *next = json_string_value(valid); *next; next++) {
        if (strchr("<>&", *next))
            fprintf(stream, "&#%d;", *next);
        else
            fputc((unsigned char)*next < ' ' ? ' ' : *next, stream);
    }
    json_decref(valid);
}

static void put_bar(FILE *stream, size_t device, int x, int y, double width)
{
    /* Okabe and Ito's colours, which stay distinct under colour blindness. */
    static const char *const colours[] = {"#0072b2", "#e69f00", "#009e73", "#cc79a7",
                                          "#56b4e9", "#d55e00", "#f0e442"};
    fprintf(stream, "<rect x=\"%d\" y=\"%d\" width=\"%.1f\" height=\"%d\" fill=\"%s\"/>\n", x, y,
            width, LINE - 4, colours[device % COUNT_OF(colours)]);
}

static void open_label(FILE *stream, double x, int y, const char *text)
{
    fprintf(stream, "<text x=\"%.1f\" y=\"%d\">", x, y + LINE - 7);
    put_xml_text(stream, text);
}

/* One workload's bars, scaled so that the fastest device's is full. */
static void put_group(FILE *stream, const result *group, size_t count, int y)
{
    double fastest = 0;
    for (size_t i = 0; i < count; i++)
        fastest = fmax(fastest, result_speed(&group[i]));
    open_label(stream, GAP, y, group->workload);
    fputs("</text>\n", stream);
    for (size_t i = 0; i < count; i++, y += LINE) {
        const result *entry = &group[i];
        double width = entry->failure ? 0 : BAR_WIDTH * result_speed(entry) / fastest;
        put_bar(stream, i, LABEL_WIDTH, y, width);
        open_label(stream, LABEL_WIDTH + width + GAP, y, entry->device);
        if (entry->failure)
            fputs(" failed", stream);
        else
            fprintf(stream, ": %s ms, %s, %s", milliseconds_format(entry->time.median).text,
                    shape_format(entry->shape).text, tn_precision_name(entry->precision));
        put_marks(stream, entry);
        fputs("</text>\n", stream);
    }
}

tn_status write_chart(const char *path, const result *results, size_t count, size_t device_count)
{
    char *text;
    size_t length;
    FILE *stream = allocated(open_memstream(&text, &length));
    int group_height = (int)device_count * LINE + GAP, y = GAP;
    int height = GAP + LINE + (int)(count / device_count + 1) * group_height;
    fprintf(stream,
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%d\" "
            "font-family=\"sans-serif\" font-size=\"13\">\n"
            "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
            CHART_WIDTH, height);
    open_label(stream, GAP, y, "Speed, as a share of the fastest device's: longer is faster");
    fputs("</text>\n", stream);
    for (size_t i = 0; i < device_count; i++) {
        y += LINE;
        put_bar(stream, i, GAP, y, LINE);
        open_label(stream, 2 * GAP + LINE, y, results[i].list);
        fputs(": ", stream);
        put_xml_text(stream, results[i].info->name);
        fputs("</text>\n", stream);
    }
    y += LINE + GAP;
    for (size_t first = 0; first < count; first += device_count, y += group_height)
        put_group(stream, results + first, device_count, y);
    fputs("</svg>\n", stream);
    fclose(stream);
    tn_status status = write_text_file(path, allocated(text));
    free(text);
    return status;
}

double result_speed(const result *entry)
{
    return fmax(1, entry->flops + entry->bytes) / entry->time.median;
}
