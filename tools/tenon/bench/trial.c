/* One workload on one list of devices: its plan, its random data and its timing. */
#include "bench.h"

#include <math.h>
#include <string.h>
#include <unistd.h>

enum {
    CHUNK = 1024,      /* random numbers drawn at a time */
    TIMED_BATCHES = 7, /* odd, so that one of them is the median */
    LEAST_BATCHES = 3, /* even when each takes longer than was asked for */
};

/* ---- Random data ---------------------------------------------------------------------------- */

/* MurmurHash3's finaliser, over a counter. Its fixed length lets the compiler vectorise the loop,
 * which matters with a gibibyte to fill. */
static void draw_chunk(float *values, uint32_t stream, uint32_t first, float low, float range)
{
    for (uint32_t i = 0; i < CHUNK; i++) {
        uint32_t bits = ((first + i) * 0x9e3779b1u) ^ ((stream + 1) * 0x7f4a7c15u);
        bits = (bits ^ bits >> 16) * 0x85ebca6bu;
        bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
        values[i] = low + range * ((float)(int32_t)(bits >> 9) * 0x1p-23f);
    }
}

void fill_random(void *data, tn_type type, size_t count, uint32_t stream, uint64_t first,
                 double low, double high)
{
    for (size_t done = 0; done < count; done += CHUNK) {
        float values[CHUNK];
        size_t length = count - done < CHUNK ? count - done : CHUNK;
        char *target = (char *)data + done * tn_type_size(type);
        draw_chunk(values, stream, (uint32_t)(first + done), (float)low, (float)(high - low));
        if (type == TN_F32)
            memcpy(target, values, length * sizeof(float));
        else
            tn_convert(target, type, values, TN_F32, length);
    }
}

tn_node random_input(trial *run, const char *name, tn_type type, tn_shape shape, double low,
                     double high)
{
    run->inputs[run->input_count++] = (trial_input){.name = name, .low = low, .high = high};
    return tn_input(run->graph, name, type, shape);
}

/* Matches the plan's inputs with those that random_input made, and adds the others. */
static tn_status find_inputs(trial *run)
{
    tn_port_info port = {.size = sizeof port};
    for (size_t i = 0; tn_plan_input(run->plan, i, &port) == TN_OK; i++) {
        size_t known = 0;
        while (known < run->input_count && strcmp(run->inputs[known].name, port.name) != 0)
            known++;
        if (known == MAX_TRIAL_INPUTS)
            return tn_fail(TN_UNSUPPORTED, "more than %d inputs", MAX_TRIAL_INPUTS);
        if (known == run->input_count) {
            bool real = tn_type_is_float(port.type);
            run->inputs[run->input_count++] =
                (trial_input){.name = port.name, .low = real ? -1 : 0, .high = real ? 1 : 2};
        }
        run->inputs[known].port = port;
    }
    return TN_OK;
}

tn_status trial_load(trial *run, const int64_t *samples)
{
    for (uint32_t i = 0; i < run->input_count; i++) {
        trial_input *input = &run->inputs[i];
        const tn_port_info *port = &input->port;
        if (!input->data)
            input->data = allocated(malloc(port->bytes + 1));
        int64_t rows = samples ? port->shape.sizes[0] : 1;
        size_t length = tn_shape_elements(port->shape) / rows;
        for (int64_t row = 0; row < rows; row++)
            fill_random((char *)input->data + row * (port->bytes / rows), port->type, length, i,
                        samples ? samples[row] * length : 0, input->low, input->high);
        TN_TRY(tn_plan_set(run->plan, input->name, input->data, port->bytes));
    }
    return TN_OK;
}

/* ---- Preparing and running ------------------------------------------------------------------ */

/* Linux overcommits memory, so a workload that is too large would be killed instead of refused. */
static tn_status require_host_memory(const trial *run)
{
    uint64_t needed = 0, installed = (uint64_t)sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
    for (size_t i = 0; i < run->input_count; i++)
        needed += run->inputs[i].port.bytes;
    if (tn_device_get_info(tn_context_device(run->context, 0))->kind <= TN_DEVICE_CPU) {
        tn_plan_info info = {.size = sizeof info};
        tn_plan_get_info(run->plan, &info);
        needed += info.memory;
    }
    if (needed <= installed)
        return TN_OK;
    return tn_fail(TN_OUT_OF_MEMORY, "this shape needs %s of host memory, and there are %s",
                   bytes_format(needed).text, bytes_format(installed).text);
}

tn_status trial_prepare(trial *run)
{
    double start = seconds_now();
    run->set = allocated(tn_parameters_new(run->context));
    run->graph = allocated(tn_graph_new(run->set));
    if (run->workload->traits & WORKLOAD_AUTOCAST)
        tn_graph_set_autocast(run->graph, TN_BF16);
    TN_TRY(run->workload->build(run));
    if (!run->tensor && !run->decoder) {
        tn_plan_options options = {.size = sizeof options, .precision = run->precision};
        options.flags = run->workload->traits & WORKLOAD_UNFUSED ? TN_PLAN_NO_FUSION : 0;
        TN_TRY(tn_compile(run->graph, &options, &run->plan));
        TN_TRY(find_inputs(run));
        TN_TRY(require_host_memory(run));
    }
    run->start_seconds = seconds_now() - start;
    return TN_OK;
}

static tn_status time_steps(trial *run, int64_t count, double *seconds)
{
    double start = seconds_now();
    for (run->steps_left = count; run->steps_left > 0; run->steps_left--)
        TN_TRY(run->workload->step ? run->workload->step(run) : tn_plan_run(run->plan));
    TN_TRY(run->plan ? tn_plan_wait(run->plan)
                     : tn_device_synchronize(tn_context_device(run->context, 0)));
    *seconds = seconds_now() - start;
    if (run->team) /* one time for all, so that they choose the same number of steps */
        run->team->share_bytes(seconds, sizeof *seconds);
    return TN_OK;
}

tn_status trial_start(trial *run)
{
    double seconds;
    TN_TRY(time_steps(run, 1, &seconds));
    run->start_seconds += seconds;
    return TN_OK;
}

tn_status trial_time(trial *run, double seconds, timing *time_of_step)
{
    /* An idle GPU needs about 0.15 s to raise its clocks. Meanwhile the batch grows to its size. */
    int64_t count = 1;
    double taken, batches[TIMED_BATCHES];
    for (double warm_up = 0;;) {
        TN_TRY(time_steps(run, count, &taken));
        warm_up += taken;
        if (taken < seconds / TIMED_BATCHES / 1.5)
            count *= 2;
        else if (warm_up >= seconds * 0.6)
            break;
    }
    size_t batch_count = taken > 2 * seconds ? LEAST_BATCHES : TIMED_BATCHES;
    for (size_t i = 0; i < batch_count; i++) {
        TN_TRY(time_steps(run, count, &taken));
        batches[i] = taken / (double)count;
    }
    *time_of_step = summarize(batches, batch_count);
    return TN_OK;
}

void trial_free(trial *run)
{
    tn_plan_free(run->plan);
    tn_decoder_free(run->decoder);
    tn_graph_free(run->graph);
    tn_parameters_free(run->set);
    tn_tensor_free(run->tensor);
    free(run->host_memory);
    for (size_t i = 0; i < run->input_count; i++)
        free(run->inputs[i].data);
}

void trial_reset(trial *run)
{
    trial_free(run);
    *run = (trial){run->call,  run->workload, run->name,
                   run->shape, run->context,  .precision = run->precision};
}
