/* `tenon run`: runs an ONNX model on inputs from files. */
#include "input_files.h"
#include "output_files.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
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
    tn_archive *inputs, *outputs;
    output_file *output_files;
    tn_session *session;
    double median_seconds; /* of the timed runs */
} job;

static tn_status read_inputs(job *work)
{
    TN_TRY(read_input_files(work->set, work->model, work->input_flags, work->inputs));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(work->model, i, &port) == TN_OK; i++)
        if (tn_archive_find(work->inputs, port.name, &(tn_array){.size = sizeof(tn_array)}))
            return tn_fail(TN_NOT_FOUND,
                           "input '%s' is missing: give --input %s=FILE.npy, or a safetensors file "
                           "with a tensor of that name",
                           port.name, port.name);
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
    TN_TRY(tn_archive_new(&work->inputs));
    TN_TRY(open_devices(work->call, NULL, &work->context));
    work->set = allocated(tn_parameters_new(work->context));
    TN_TRY(load_model(work->call, work->set, work->model_path, &work->model));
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
        QUANTIZE_FLAG(call),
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
    tn_archive_free(work.inputs);
    tn_archive_free(work.outputs);
    free(work.input_flags.items);
    free(work.output_flags.items);
    free(work.output_files);
    return status;
}
