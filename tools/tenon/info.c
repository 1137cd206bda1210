/* `tenon info`: what a model or a tensor file holds, as tn_file_describe's JSON or as a table. */
#include "cli.h"

#include <string.h>
#include <tenon/io.h>

enum { WIDEST_COLUMN = 60, LINE_WIDTH = 100 };

static const char *field(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    return text ? text : "";
}

static uint64_t bytes_of(const json_t *object)
{
    return (uint64_t)json_integer_value(json_object_get(object, "bytes"));
}

/* Such as f32[batch,3,?]. */
static void print_type(const json_t *tensor)
{
    const json_t *shape = json_object_get(tensor, "shape"), *size;
    size_t axis;
    put_printable(stdout, field(tensor, "type"), 0);
    fputs(json_is_array(shape) ? "[" : "[...", stdout);
    json_array_foreach (shape, axis, size) {
        fputs(axis ? "," : "", stdout);
        if (json_is_integer(size))
            printf("%" JSON_INTEGER_FORMAT, json_integer_value(size));
        else
            put_printable(stdout, json_is_string(size) ? json_string_value(size) : "?", 0);
    }
    putchar(']');
}

static void print_tensors(const char *heading, const json_t *tensors)
{
    const json_t *tensor;
    size_t index, width = 0;
    json_array_foreach (tensors, index, tensor)
        width = strlen(field(tensor, "name")) > width ? strlen(field(tensor, "name")) : width;
    json_array_foreach (tensors, index, tensor) {
        if (index == 0)
            printf("%s:\n", heading);
        fputs("  ", stdout);
        put_printable(stdout, field(tensor, "name"),
                      width < WIDEST_COLUMN ? (int)width : WIDEST_COLUMN);
        fputs("  ", stdout);
        print_type(tensor);
        putchar('\n');
    }
}

/* Names with a number each, as many to a line as fit. */
static void print_counts(const char *heading, json_t *counts)
{
    const char *name;
    json_t *count;
    size_t column = 0;
    json_object_foreach (counts, name, count) {
        char *item = format_text("%s %" JSON_INTEGER_FORMAT, name, json_integer_value(count));
        bool wraps = column + strlen(item) + 3 > LINE_WIDTH;
        if (column == 0)
            column = (size_t)printf("%s: ", heading);
        else
            column = (wraps ? 0 : column) + (size_t)printf(wraps ? ",\n  " : ", ");
        put_printable(stdout, item, 0);
        column += strlen(item);
        free(item);
    }
    fputs(column ? "\n" : "", stdout);
}

static void print_entry(const char *heading, const char *key, const char *value)
{
    char *line =
        format_text("%s %s: %.200s%s", heading, key, value, strlen(value) > 200 ? "..." : "");
    put_printable(stdout, line, 0);
    putchar('\n');
    free(line);
}

static void print_title(const json_t *file)
{
    size_t count = json_array_size(json_object_get(file, "tensors"));
    if (!strcmp(field(file, "format"), "onnx")) {
        char *title = format_text("ONNX model%s%s %s", *field(file, "producer") ? " from " : "",
                                  field(file, "producer"), field(file, "producer_version"));
        put_printable(stdout, title, 0);
        putchar('\n');
        free(title);
    } else if (!strcmp(field(file, "format"), "npy")) {
        fputs("npy array ", stdout);
        print_type(file);
        printf(", %s\n", bytes_format(bytes_of(file)).text);
    } else {
        printf("safetensors, %zu tensor%s, %s\n", count, count == 1 ? "" : "s",
               bytes_format(bytes_of(file)).text);
    }
}

static void print_file(const json_t *file)
{
    const char *key;
    json_t *value, *unsupported = json_object_get(file, "unsupported");
    size_t index;
    print_title(file);
    print_counts("opsets", json_object_get(file, "opsets"));
    json_object_foreach (json_object_get(file, "metadata"), key, value)
        print_entry("metadata", key, json_string_value(value));
    print_tensors("tensors", json_object_get(file, "tensors"));
    print_tensors("inputs", json_object_get(file, "inputs"));
    if ((index = json_array_size(json_object_get(file, "optional_inputs"))))
        printf("inputs with a default: %zu\n", index);
    print_tensors("outputs", json_object_get(file, "outputs"));
    print_counts("elements of weights", json_object_get(file, "weights"));
    json_object_foreach (json_object_get(file, "external_files"), key, value)
        print_entry("external file", key,
                    *field(value, "problem") ? field(value, "problem")
                                             : bytes_format(bytes_of(value)).text);
    print_counts("ops", json_object_get(file, "ops"));
    if (unsupported)
        puts(json_array_size(unsupported) ? "unsupported:" : "unsupported: nothing");
    json_array_foreach (unsupported, index, value) {
        fputs("  ", stdout);
        put_printable(stdout, json_string_value(value), 0);
        putchar('\n');
    }
}

int command_info(invocation *call)
{
    parse_flags(call, NULL, 0);
    char *text;
    if (exit_status(tn_file_describe(call->arguments.items[0], &text)))
        return EXIT_FAILURE;
    json_t *file = allocated(json_loads(text, 0, NULL));
    free(text);
    if (call->json)
        print_json(call, json_incref(file));
    else
        print_file(file);
    json_decref(file);
    return EXIT_SUCCESS;
}
