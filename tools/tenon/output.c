/* Messages, JSON and files that the commands write. */
#include "cli.h"

#include "base/printable.h"
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <tenon/io.h>

void say(const char *format, ...)
{
    va_list arguments;
    char message[4096]; /* this also reports that memory has run out */
    va_start(arguments, format);
    vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    fflush(stdout); /* keeps the order when both streams go to one place */
    fprintf(stderr, "tenon: %s\n", make_printable(message));
}

int exit_status(tn_status status)
{
    if (status == TN_OK)
        return EXIT_SUCCESS;
    say("%s", tn_last_error());
    return EXIT_FAILURE;
}

void *allocated(void *memory)
{
    if (memory)
        return memory;
    say("out of host memory");
    exit(EXIT_FAILURE);
}

char *format_text(const char *format, ...)
{
    char *text;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&text, format, arguments);
    va_end(arguments);
    return allocated(length < 0 ? NULL : text);
}

char *append_text(char *text, const char *format, ...)
{
    char *end;
    va_list arguments;
    va_start(arguments, format);
    int length = vasprintf(&end, format, arguments);
    va_end(arguments);
    allocated(length < 0 ? NULL : end);
    size_t used = strlen(text);
    text = allocated(realloc(text, used + (size_t)length + 1));
    memcpy(text + used, end, (size_t)length + 1);
    free(end);
    return text;
}

json_t *json_text(const char *text)
{
    json_t *value = json_string(text);
    if (value)
        return value;
    char *ascii = allocated(strdup(text));
    for (char *byte = ascii; *byte; byte++)
        if ((unsigned char)*byte > 127)
            *byte = '?';
    value = json_string(ascii);
    free(ascii);
    return allocated(value);
}

char *printable_text(const char *text)
{
    json_t *valid = json_text(text);
    char *copy = allocated(strdup(json_string_value(valid)));
    json_decref(valid);
    return make_printable(copy);
}

void put_printable(FILE *stream, const char *text, int width)
{
    char *line = printable_text(text);
    for (char *feed = line; (feed = strchr(feed, '\n'));)
        *feed = '?';
    fprintf(stream, "%-*s", width, line);
    free(line);
}

static int compare_doubles(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;
    return (a > b) - (a < b);
}

timing summarize(double *seconds, size_t count)
{
    qsort(seconds, count, sizeof *seconds, compare_doubles);
    return (timing){seconds[count / 2], seconds[0], seconds[count - 1]};
}

json_t *json_measure(double value)
{
    return isfinite(value) ? allocated(json_real(value)) : json_null();
}

void print_json(invocation *call, json_t *result)
{
    allocated(result);
    if (call->plans)
        json_object_set(result, "plans", call->plans);
    /* Nine digits bring any f32 back exactly. */
    json_dumpf(result, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(result);
}

tn_status write_text_file(const char *path, const char *text)
{
    return tn_file_write(path, text, strlen(text));
}

bool same_file(const char *a, const char *b)
{
    struct stat first, second;
    return a && b &&
           (!strcmp(a, b) ||
            (!stat(a, &first) && !stat(b, &second) && first.st_dev == second.st_dev &&
             first.st_ino == second.st_ino && S_ISREG(first.st_mode)));
}

bool has_extension(const char *path, const char *extension)
{
    const char *dot = strrchr(path, '.');
    return dot && strcasecmp(dot, extension) == 0;
}

short_text bytes_format(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    double value = (double)bytes;
    size_t unit = 0;
    for (; value >= 1024 && unit + 1 < COUNT_OF(units); unit++)
        value /= 1024;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit ? 1 : 0, value, units[unit]);
    return result;
}
