/* Messages, JSON and files that the commands write. */
#include "cli.h"

#include <errno.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>

void say(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    fflush(stdout); /* keeps the order when both streams go to one place */
    fputs("tenon: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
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
    json_dumpf(result, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    putchar('\n');
    json_decref(result);
}

tn_status write_text_file(const char *path, const char *text)
{
    FILE *file = fopen(path, "w");
    bool written = file && fputs(text, file) != EOF;
    if (file && fclose(file) != 0)
        written = false;
    return written ? TN_OK : tn_fail(TN_IO_ERROR, "cannot write %s: %s", path, strerror(errno));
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

double seconds_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
