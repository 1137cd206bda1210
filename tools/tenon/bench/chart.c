/* The results of `tenon bench` as an SVG chart. */
#include "bench.h"

#include <math.h>
#include <string.h>

enum { LINE = 20, GAP = 10, LABEL_WIDTH = 230, BAR_WIDTH = 300, CHART_WIDTH = 980 }; /* pixels */

static void put_xml_text(FILE *stream, const char *text)
{
    char *printable = printable_text(text);
    for (const char *next = printable; *next; next++) {
        if (strchr("<>&", *next))
            fprintf(stream, "&#%d;", *next);
        else
            fputc(*next == '\n' ? ' ' : *next, stream);
    }
    free(printable);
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
