/* `tenon run`: runs an ONNX model on inputs from files. */
#include "output_files.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <tenon/io.h>
#include <tenon/onnx.h>

enum { VALUES_SHOWN = 6, MOST_TIMED_RUNS = 10000 };

typedef struct job {
    invocation *call;
    const char *model_path;
    text_list input_flags, output_flags;
    int64_t loop_limit;
    double seconds_to_time;

    tn_context *context;
    tn_parameters *set;
    tn_onnx *model;
    tn_archive *given; /* as the files hold them */
    tn_archive *inputs, *outputs;
    output_file *output_files;
    tn_session *session;
    double median_seconds; /* of the timed runs */
} job;

/* ---- Inputs --------------------------------------------------------------------------------- */

/* A file's name may hold '=' too. */
static const char *path_in(const char *flag_text)
{
    struct stat about;
    const char *equals = strchr(flag_text, '=');
    return equals && stat(flag_text, &about) != 0 ? equals + 1 : flag_text;
}

static bool takes_input(const tn_onnx *model, const char *name)
{
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(model, i, &port) == TN_OK; i++)
        if (strcmp(port.name, name) == 0)
            return true;
    for (size_t i = 0; tn_onnx_optional_input(model, i, &port) == TN_OK; i++)
        if (strcmp(port.name, name) == 0)
            return true;
    return false;
}

static tn_status read_named(job *work, const char *name, const char *path)
{
    /* The session's refusal lists the inputs that there are. */
    if (!takes_input(work->model, name))
        return tn_session_set(work->session, name, TN_F32, TN_SHAPE(0), NULL);
    return tn_archive_read_npy(work->given, name, path);
}

static tn_status read_input_file(job *work, const char *flag_text)
{
    const char *path = path_in(flag_text);
    if (path != flag_text) {
        char *name = format_text("%.*s", (int)(path - 1 - flag_text), flag_text);
        tn_status status = read_named(work, name, path);
        free(name);
        return status;
    }
    if (!has_extension(path, ".npy"))
        return tn_archive_read_safetensors(work->given, path);
    tn_onnx_port port = {.size = sizeof port};
    if (tn_onnx_input(work->model, 1, &port) == TN_OK || tn_onnx_input(work->model, 0, &port))
        return tn_fail(TN_BAD_ARGUMENT, "say which input %s is, with --input NAME=%s", path, path);
    return tn_archive_read_npy(work->given, port.name, path);
}

static double element_of(const void *data, tn_type type, size_t index)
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

static tn_status take_input(job *work, const tn_onnx_port *port, bool has_default)
{
    tn_array given = {.size = sizeof given};
    tn_status found = tn_archive_find(work->given, port->name, &given);
    if (found == TN_UNSUPPORTED)
        return found;
    if (found != TN_OK && has_default)
        return TN_OK;
    if (found != TN_OK)
        return tn_fail(TN_NOT_FOUND,
                       "input '%s' is missing: give --input %s=FILE.npy, or a safetensors file "
                       "with a tensor of that name",
                       port->name, port->name);
    void *data;
    TN_TRY(tn_archive_add(work->inputs, port->name, port->type, given.shape, &data));
    return convert_input(&given, port->type, data);
}

static tn_status read_inputs(job *work)
{
    for (size_t i = 0; i < work->input_flags.count; i++)
        TN_TRY(read_input_file(work, work->input_flags.items[i]));
    tn_array given = {.size = sizeof given};
    for (size_t i = 0; tn_archive_at(work->given, i, &given) == TN_OK; i++)
        if (!takes_input(work->model, given.name))
            say("warning: the model has no input '%s'", given.name);
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(work->model, i, &port) == TN_OK; i++)
        TN_TRY(take_input(work, &port, false));
    for (size_t i = 0; tn_onnx_optional_input(work->model, i, &port) == TN_OK; i++)
        TN_TRY(take_input(work, &port, true));
    return TN_OK;
}

/* ---- Running -------------------------------------------------------------------------------- */

static void refuse_to_overwrite(const job *work, const char *output)
{
    for (size_t i = 0; i <= work->input_flags.count; i++) {
        const char *source = i ? path_in(work->input_flags.items[i - 1]) : work->model_path;
        if (same_file(output, source))
            wrong_usage("--output would overwrite %s", source);
    }
}

static tn_status prepare(job *work)
{
    TN_TRY(tn_archive_new(&work->given));
    tn_archive_keep_unsigned(work->given);
    TN_TRY(tn_archive_new(&work->inputs));
    TN_TRY(open_devices(work->call, NULL, &work->context));
    work->set = allocated(tn_parameters_new(work->context));
    TN_TRY(load_model(work->set, work->model_path, &work->model));
    work->output_files = find_output_files(work->call, work->model, work->output_flags);
    for (const output_file *file = work->output_files; file->path; file++)
        refuse_to_overwrite(work, file->path);
    tn_plan_options plans = plan_options(work->call);
    tn_onnx_session_options options = {sizeof options, plans.flags, .precision = plans.precision,
                                       .loop_limit = work->loop_limit};
    TN_TRY(tn_onnx_session(work->model, &options, &work->session));
    return read_inputs(work);
}

static tn_status run_once(job *work)
{
    tn_archive_free(work->outputs);
    TN_TRY(tn_archive_new(&work->outputs));
    tn_array input = {.size = sizeof input};
    for (size_t i = 0; tn_archive_at(work->inputs, i, &input) == TN_OK; i++)
        TN_TRY(tn_session_set(work->session, input.name, input.type, input.shape, input.data));
    TN_TRY(tn_session_run(work->session));
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_session_output_at(work->session, i, &port) == TN_OK; i++) {
        void *data;
        TN_TRY(tn_archive_add(work->outputs, port.name, port.type, port.shape, &data));
        TN_TRY(tn_session_get(work->session, port.name, data, port.bytes));
    }
    return TN_OK;
}

/* Whole calls, as an application makes them: with setting the inputs and reading the outputs. */
static tn_status time_runs(job *work)
{
    static double durations[MOST_TIMED_RUNS];
    size_t count = 0;
    for (double spent = 0; spent < work->seconds_to_time && count < MOST_TIMED_RUNS; count++) {
        double start = seconds_now();
        TN_TRY(run_once(work));
        spent += durations[count] = seconds_now() - start;
    }
    work->median_seconds = count ? summarize(durations, count).median : NAN;
    return TN_OK;
}

/* ---- Results -------------------------------------------------------------------------------- */

static void print_output(const tn_array *output)
{
    int64_t count = tn_shape_elements(output->shape);
    put_printable(stdout, output->name, 0);
    printf(" %s%s:", tn_type_name(output->type), tn_shape_format(output->shape).text);
    for (int64_t i = 0; i < count && i < VALUES_SHOWN; i++) {
        int64_t integer;
        tn_convert(&integer, TN_I64, (const char *)output->data + i * tn_type_size(output->type),
                   output->type, 1);
        if (tn_type_is_float(output->type))
            printf(" %g", element_of(output->data, output->type, (size_t)i));
        else if (output->type == TN_U64)
            printf(" %" PRIu64, (uint64_t)integer);
        else
            printf(" %" PRId64, integer);
    }
    puts(count > VALUES_SHOWN ? " ..." : "");
}

static json_t *describe_output(const tn_array *output)
{
    json_t *shape = allocated(json_array());
    for (int64_t axis = 0; axis < output->shape.rank; axis++)
        json_array_append_new(shape, json_integer(output->shape.sizes[axis]));
    return json_pack("{s:o, s:s, s:o}", "name", json_text(output->name), "type",
                     tn_type_name(output->type), "shape", shape);
}

static void report(job *work, double seconds)
{
    tn_plan_info info = session_totals(work->session);
    const char *device = tn_device_id(tn_context_device(work->context, 0));
    tn_array output = {.size = sizeof output};
    if (!work->call->json) {
        for (size_t i = 0; tn_archive_at(work->outputs, i, &output) == TN_OK; i++)
            print_output(&output);
        if (work->seconds_to_time > 0)
            printf("A further run takes %.4g ms\n", work->median_seconds * 1e3);
        if (info.fallback_ops)
            say("%" PRIu64 " ops did not run on %s; --explain says why", info.fallback_ops, device);
        return;
    }
    json_t *outputs = allocated(json_array());
    for (size_t i = 0; tn_archive_at(work->outputs, i, &output) == TN_OK; i++)
        json_array_append_new(outputs, describe_output(&output));
    print_json(work->call,
               json_pack("{s:s, s:s, s:o, s:o, s:I, s:o}", "device", device, "precision",
                         tn_precision_name(info.precision), "seconds", json_measure(seconds),
                         "median_ms", json_measure(work->median_seconds * 1e3), "fallback_ops",
                         (json_int_t)info.fallback_ops, "outputs", outputs));
}

static tn_status run_job(job *work)
{
    double start = seconds_now();
    TN_TRY(prepare(work));
    TN_TRY(run_once(work));
    double seconds = seconds_now() - start;
    TN_TRY(time_runs(work));
    TN_TRY(write_output_files(work->output_files, work->outputs));
    TN_TRY(explain_session(work->call, work->session, work->model_path));
    report(work, seconds);
    return TN_OK;
}

int command_run(invocation *call)
{
    static job work; /* wrong usage exits while it holds memory */
    const flag flags[] = {
        {"input", "[NAME=]FILE", read_text_list, &work.input_flags,
         "A safetensors file of inputs, or an npy file for one; may be repeated"},
        {"output", "[NAME=]FILE", read_text_list, &work.output_flags,
         "Write the outputs as safetensors, or one as npy; may be repeated"},
        {"loop-limit", "N", read_count, &work.loop_limit,
         "Fail after N iterations of the model's loops (default: 1000000)"},
        {"seconds", "S", read_real, &work.seconds_to_time, "Then time further runs for about S"},
    };
    parse_flags(call, flags, COUNT_OF(flags));
    work.call = call;
    work.model_path = call->arguments.items[0];

    int status = exit_status(run_job(&work));
    tn_session_free(work.session);
    tn_onnx_free(work.model);
    tn_parameters_free(work.set);
    tn_close(work.context);
    tn_archive_free(work.given);
    tn_archive_free(work.inputs);
    tn_archive_free(work.outputs);
    free(work.input_flags.items);
    free(work.output_flags.items);
    free(work.output_files);
    return status;
}
