/* Timing a model's session on inputs whose shape changes on every other call. */
#include "lengths.h"

#include "checks.h"

#include <math.h>
#include <string.h>
#include <tenon/onnx.h>

#define SLOW_SECONDS 0.010

/* A model on one list of devices. */
typedef struct runner {
    const range_list *ranges;
    extents others; /* the open sizes that no range is for */
    tn_parameters *set;
    tn_onnx *model;
    tn_session *session;
    bool has_open_width;
    char *data; /* of the inputs, one after the other; and room for an output */
    size_t capacity;
} runner;

/* One length from each range. */
typedef struct choice {
    int64_t lengths[MOST_RANGES];
} choice;

static bool has_name(const size_range *range, const char *name)
{
    return name && strlen(name) == (size_t)range->name_length &&
           !strncmp(name, range->text, (size_t)range->name_length);
}

/* The range for an open size, or -1: the one with its name, else "batch" for a first axis, else the
 * one without a name. That is for first axes only if no other size is open. */
static int range_for(const runner *self, const tn_onnx_port *port, int64_t axis)
{
    const char *names[] = {port->symbols[axis], axis == 0 ? "batch" : NULL,
                           axis > 0 || !self->has_open_width ? "" : NULL};
    for (size_t rule = 0; rule < COUNT_OF(names); rule++)
        for (size_t i = 0; i < self->ranges->count; i++)
            if (has_name(&self->ranges->items[i], names[rule]))
                return (int)i;
    return -1;
}

static tn_shape shape_for(const runner *self, const tn_onnx_port *port, const choice *chosen)
{
    tn_shape shape = port->shape;
    for (int64_t axis = 0; axis < shape.rank; axis++) {
        int range = range_for(self, port, axis);
        if (shape.sizes[axis] < 0)
            shape.sizes[axis] = range >= 0  ? chosen->lengths[range]
                                : axis == 0 ? self->others.batch
                                            : self->others.width;
    }
    return shape;
}

/* A range that changes nothing would give figures for shapes that were not meant. */
static tn_status check_ranges(const runner *self)
{
    bool is_used[MOST_RANGES] = {0};
    char names[256] = "";
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(self->model, i, &port) == TN_OK; i++) {
        REQUIRE(port.shape.rank >= 0, "input '%s' has no rank in the file", port.name);
        for (int64_t axis = 0; axis < port.shape.rank; axis++) {
            int range = port.shape.sizes[axis] < 0 ? range_for(self, &port, axis) : -1;
            if (range >= 0)
                is_used[range] = true;
            size_t used = strlen(names);
            if (port.symbols[axis] && !strstr(names, port.symbols[axis]))
                snprintf(names + used, sizeof names - used, ", %s", port.symbols[axis]);
        }
    }
    for (size_t i = 0; i < self->ranges->count; i++)
        REQUIRE(is_used[i], "--lengths %s changes no size that the model leaves open%s%s",
                self->ranges->items[i].text, *names ? "; their names are" : "",
                names + (*names != '\0'));
    return TN_OK;
}

static tn_status open_runner(runner *self, const trial *run, tn_context *context,
                             tn_precision precision)
{
    self->set = allocated(tn_parameters_new(context));
    TN_TRY(load_model(run->call, self->set, run->name, &self->model));
    tn_onnx_port port = {.size = sizeof port};
    for (size_t i = 0; tn_onnx_input(self->model, i, &port) == TN_OK; i++)
        for (int64_t axis = 1; axis < port.shape.rank; axis++)
            self->has_open_width |= port.shape.sizes[axis] < 0;
    TN_TRY(check_ranges(self));
    tn_onnx_session_options options = {.size = sizeof options, .precision = precision};
    return tn_onnx_session(self->model, &options, &self->session);
}

static void close_runner(runner *self)
{
    tn_session_free(self->session);
    tn_onnx_free(self->model);
    tn_parameters_free(self->set);
    free(self->data);
}

/* Touches new memory at once, so that no call is charged for that. */
static tn_status reserve(runner *self, uint64_t bytes)
{
    if (bytes <= self->capacity && self->data)
        return TN_OK;
    free(self->data);
    self->capacity = bytes;
    TRY_ALLOC(self->data = malloc(bytes + 1));
    memset(self->data, 1, bytes);
    return TN_OK;
}

/* Sets random inputs, runs, and reads every output. Only the session's calls are timed. */
static tn_status call_once(runner *self, const choice *chosen, double *seconds)
{
    *seconds = 0;
    tn_onnx_port input = {.size = sizeof input};
    for (uint32_t i = 0; tn_onnx_input(self->model, i, &input) == TN_OK; i++) {
        tn_shape shape = shape_for(self, &input, chosen);
        int64_t count = tn_shape_elements(shape);
        REQUIRE(count >= 0, "input '%s' cannot be %s", input.name, tn_shape_format(shape).text);
        bool is_real = tn_type_is_float(input.type);
        TN_TRY(reserve(self, (uint64_t)count * tn_type_size(input.type)));
        fill_random(self->data, input.type, (size_t)count, i, 0, is_real ? -1 : 0, is_real ? 1 : 2);
        *seconds -= seconds_now();
        TN_TRY(tn_session_set(self->session, input.name, input.type, shape, self->data));
        *seconds += seconds_now();
    }
    *seconds -= seconds_now();
    TN_TRY(tn_session_run(self->session));
    *seconds += seconds_now();
    tn_port_info output = {.size = sizeof output};
    for (size_t i = 0; tn_session_output_at(self->session, i, &output) == TN_OK; i++) {
        if (output.bytes > self->capacity) { /* the run must not go on while the clock stands */
            *seconds -= seconds_now();
            TN_TRY(tn_session_wait(self->session));
            *seconds += seconds_now();
        }
        TN_TRY(reserve(self, output.bytes));
        *seconds -= seconds_now();
        TN_TRY(tn_session_get(self->session, output.name, self->data, output.bytes));
        *seconds += seconds_now();
    }
    return TN_OK;
}

/* Each range is gone through in an order of its own, and the shorter ones start again. */
static choice *choose_lengths(const range_list *ranges, size_t count)
{
    choice *choices = allocated(calloc(count, sizeof *choices));
    unsigned short state[3] = {1, 2, 3};
    for (size_t at = 0; at < ranges->count; at++) {
        const size_range *range = &ranges->items[at];
        for (size_t i = 0; i < count; i++) {
            size_t other = (size_t)nrand48(state) % (i + 1);
            choices[i].lengths[at] = choices[other].lengths[at];
            choices[other].lengths[at] = range->first + (int64_t)i % range->count * range->step;
        }
    }
    return choices;
}

static tn_status time_calls(runner *self, const choice *choices, size_t count, double *first,
                            double *second, result *entry)
{
    for (size_t i = 0; i < count; i++) {
        TN_TRY(call_once(self, &choices[i], &first[i]));
        TN_TRY(call_once(self, &choices[i], &second[i]));
        entry->slow_calls += (first[i] > SLOW_SECONDS) + (second[i] > SLOW_SECONDS);
        tn_plan_info info = session_totals(self->session);
        entry->precision = info.precision;
        entry->kernels = info.kernels > entry->kernels ? info.kernels : entry->kernels;
        if (info.fallback_ops > entry->fallback_ops)
            entry->fallback_ops = info.fallback_ops;
    }
    return TN_OK;
}

static tn_status time_stream(runner *self, trial *run, result *entry)
{
    size_t count = 1;
    for (size_t i = 0; i < self->ranges->count; i++)
        if ((size_t)self->ranges->items[i].count > count)
            count = (size_t)self->ranges->items[i].count;
    choice *choices = choose_lengths(self->ranges, count);
    double *first = new_vector(count), *second = new_vector(count);
    tn_status status = time_calls(self, choices, count, first, second, entry);
    run->start_seconds += first[0];
    entry->new_shape_time = summarize(first, count);
    entry->time = summarize(second, count);
    free(choices);
    free(first);
    free(second);
    return status;
}

static tn_status compare_output(runner *self, runner *baseline, size_t index, double *error)
{
    runner *sides[] = {self, baseline};
    array values[2];
    tn_port_info port = {.size = sizeof port};
    for (size_t side = 0; side < 2; side++) {
        TN_TRY(tn_session_output_at(sides[side]->session, index, &port));
        TN_TRY(reserve(sides[side], port.bytes));
        TN_TRY(tn_session_get(sides[side]->session, port.name, sides[side]->data, port.bytes));
        values[side] = (array){port.type, (size_t)tn_shape_elements(port.shape), sides[side]->data};
    }
    FAIL_UNLESS(values[0].count == values[1].count, TN_LAUNCH_FAILED,
                "wrong result: output '%s' has %zu elements, not %zu", port.name, values[0].count,
                values[1].count);
    keep_worst(error, compare_arrays(values[0], values[1], (array){0}, (array){0}));
    return TN_OK;
}

/* Compares the shortest lengths, and unless the baseline is slow, the middle and the longest. */
static tn_status compare_with(runner *self, runner *baseline, bool is_slow, double *error)
{
    for (int64_t halves = 0; halves <= (is_slow ? 0 : 2); halves++) {
        choice chosen;
        for (size_t i = 0; i < self->ranges->count; i++) {
            const size_range *range = &self->ranges->items[i];
            chosen.lengths[i] = range->first + (range->count - 1) * halves / 2 * range->step;
        }
        double seconds;
        TN_TRY(call_once(self, &chosen, &seconds));
        TN_TRY(call_once(baseline, &chosen, &seconds));
        tn_port_info port = {.size = sizeof port};
        for (size_t i = 0; tn_session_output_at(self->session, i, &port) == TN_OK; i++)
            TN_TRY(compare_output(self, baseline, i, error));
    }
    return TN_OK;
}

/* It comes after the timing, which would otherwise find kernels compiled and memory grown. */
static tn_status check_session(runner *self, trial *run)
{
    runner baseline = {.ranges = self->ranges, .others = self->others};
    tn_context *context;
    TN_TRY(open_baseline(run, &context));
    tn_status status = open_runner(&baseline, run, context, TN_PRECISION_FULL);
    if (status == TN_OK)
        status =
            compare_with(self, &baseline, strcmp(run->checked_against, "cpu") != 0, &run->error);
    close_runner(&baseline);
    tn_close(context);
    return status;
}

static tn_status time_and_check(runner *self, trial *run, result *entry)
{
    double start = seconds_now();
    TN_TRY(open_runner(self, run, run->context, run->precision));
    run->start_seconds = seconds_now() - start;
    TN_TRY(time_stream(self, run, entry));
    entry->peak_bytes = tn_device_take_peak_memory(tn_context_device(run->context, 0));
    TN_TRY(check_session(self, run));
    entry->checked_against = run->checked_against;
    entry->error = run->error;
    TN_TRY(explain_session(run->call, self->session, run->name));
    return check_error_bounds(run, entry->precision);
}

tn_status time_lengths(trial *run, const range_list *ranges, result *entry)
{
    runner self = {.ranges = ranges, .others = run->shape};
    tn_status status = time_and_check(&self, run, entry);
    if (status != TN_OK)
        entry->time = entry->new_shape_time = (timing){NAN, NAN, NAN};
    entry->shape = (extents){0};
    close_runner(&self);
    return status;
}
