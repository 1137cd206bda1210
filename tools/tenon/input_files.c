/* Reading a model's inputs from the files that --input names. */
#include "input_files.h"

#include <math.h>
#include <string.h>
#include <sys/stat.h>

typedef struct input_source {
    tn_parameters *set;
    const tn_onnx *model;
    tn_archive *given; /* as the files hold them */
} input_source;

/* A file's name may hold '=' too. */
const char *path_in(const char *flag_text)
{
    struct stat about;
    const char *equals = strchr(flag_text, '=');
    return equals && stat(flag_text, &about) != 0 ? equals + 1 : flag_text;
}

static bool find_port(const tn_onnx *model, const char *name, tn_onnx_port *port)
{
    *port = (tn_onnx_port){.size = sizeof *port};
    for (size_t i = 0; tn_onnx_input(model, i, port) == TN_OK; i++)
        if (strcmp(port->name, name) == 0)
            return true;
    for (size_t i = 0; tn_onnx_optional_input(model, i, port) == TN_OK; i++)
        if (strcmp(port->name, name) == 0)
            return true;
    return false;
}

static tn_status read_named(const input_source *from, const char *name, const char *path)
{
    tn_onnx_port port;
    if (find_port(from->model, name, &port))
        return tn_archive_read_npy(from->given, name, path);
    /* A builder's refusal lists the inputs that there are. */
    tn_graph *graph = tn_graph_new(from->set);
    tn_onnx_builder *builder;
    tn_status status = tn_onnx_builder_new(from->model, graph, &builder);
    status = status ? status : tn_onnx_bind_input(builder, name, TN_SCALAR, NULL);
    tn_onnx_builder_free(builder);
    tn_graph_free(graph);
    return status;
}

static tn_status read_input_file(const input_source *from, const char *flag_text)
{
    const char *path = path_in(flag_text);
    if (path != flag_text) {
        char *name = format_text("%.*s", (int)(path - 1 - flag_text), flag_text);
        tn_status status = read_named(from, name, path);
        free(name);
        return status;
    }
    if (!has_extension(path, ".npy"))
        return tn_archive_read_safetensors(from->given, path);
    tn_onnx_port port = {.size = sizeof port};
    if (tn_onnx_input(from->model, 1, &port) == TN_OK || tn_onnx_input(from->model, 0, &port))
        return tn_fail(TN_BAD_ARGUMENT, "say which input %s is, with --input NAME=%s", path, path);
    return tn_archive_read_npy(from->given, port.name, path);
}

double element_of(const void *data, tn_type type, size_t index)
{
    double value;
    tn_convert(&value, TN_F64, (const char *)data + index * tn_type_size(type), type, 1);
    return value;
}

/* 2^63 saturates to an i64 that reads back as 2^63 again, and so does 2^64 to a u64. */
static bool keeps_value(const tn_array *given, const void *data, tn_type type, size_t index)
{
    double value = element_of(given->data, given->type, index);
    return element_of(data, type, index) == value &&
           (!tn_type_is_float(given->type) || value < (type == TN_U64 ? 0x1p64 : 0x1p63));
}

/* Floats may be rounded; anything else must keep its value. */
static tn_status convert_input(const tn_array *given, tn_type type, void *data)
{
    size_t count = (size_t)tn_shape_elements(given->shape);
    tn_convert(data, type, given->data, given->type, count);
    for (size_t i = 0; type != given->type && i < count; i++) {
        double value = element_of(given->data, given->type, i);
        if (!tn_type_is_float(type) && !keeps_value(given, data, type, i))
            return tn_fail(TN_BAD_ARGUMENT, "input '%s' is %s, which cannot hold its value %g",
                           given->name, tn_type_name(type), value);
        if (isfinite(value) && isinf(element_of(data, type, i))) {
            say("warning: input '%s' is %s, in which its value %g is infinite", given->name,
                tn_type_name(type), value);
            break;
        }
    }
    return TN_OK;
}

static tn_status take_input(tn_archive *given, const tn_onnx_port *port, tn_archive *inputs)
{
    tn_array array = {.size = sizeof array};
    tn_status found = tn_archive_find(given, port->name, &array);
    if (found != TN_OK)
        return found == TN_UNSUPPORTED ? found : TN_OK;
    void *data;
    TN_TRY(tn_archive_add(inputs, port->name, port->type, array.shape, &data));
    return convert_input(&array, port->type, data);
}

static tn_status read_through(const input_source *from, text_list flags, tn_archive *inputs)
{
    for (size_t i = 0; i < flags.count; i++)
        TN_TRY(read_input_file(from, flags.items[i]));
    tn_onnx_port port = {.size = sizeof port};
    tn_array array = {.size = sizeof array};
    for (size_t i = 0; tn_archive_at(from->given, i, &array) == TN_OK; i++)
        if (!find_port(from->model, array.name, &port))
            say("warning: the model has no input '%s'", array.name);
    for (size_t i = 0; tn_onnx_input(from->model, i, &port) == TN_OK; i++)
        TN_TRY(take_input(from->given, &port, inputs));
    for (size_t i = 0; tn_onnx_optional_input(from->model, i, &port) == TN_OK; i++)
        TN_TRY(take_input(from->given, &port, inputs));
    return TN_OK;
}

tn_status read_input_files(tn_parameters *set, const tn_onnx *model, text_list flags,
                           tn_archive *inputs)
{
    tn_archive *given;
    TN_TRY(tn_archive_new(&given));
    tn_archive_keep_unsigned(given);
    tn_status status = read_through(&(input_source){set, model, given}, flags, inputs);
    tn_archive_free(given);
    return status;
}
