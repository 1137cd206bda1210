/* What the checks share: measuring errors, and reading tensors. */
#include "checks.h"

#include <math.h>
#include <string.h>

void add_difference(distance *sums, double actual, double expected)
{
    sums->difference += (actual - expected) * (actual - expected);
    sums->expected += expected * expected;
}

void keep_worst(double *error, distance sums)
{
    double relative = sums.difference == 0 ? 0 : sqrt(sums.difference / sums.expected);
    if (isnan(relative) || relative > *error)
        *error = relative;
}

tn_status check_error_bounds(const trial *run, tn_precision precision)
{
    bool half = precision == TN_PRECISION_HALF || run->workload->traits & WORKLOAD_F16;
    double bound = half ? 2e-3 : 1e-5;
    /* Rounding flips a share of the ReLUs and max-pools that is about as large as the error of the
     * values, and a gradient then differs by the square root of that share. */
    double update_bound = half ? 0.15 : 0.02;
    /* These have three bits fewer than f16. */
    if (run->workload->traits & WORKLOAD_AUTOCAST || precision == TN_PRECISION_INT8) {
        bound = 8 * 2e-3;
        update_bound = sqrt(8) * 0.15;
    }
    if (!(run->error <= bound))
        return tn_fail(TN_LAUNCH_FAILED, "wrong result: off by %.2g from %s, and the bound is %g",
                       run->error, run->checked_against, bound);
    if (!(run->update_error <= update_bound))
        return tn_fail(TN_LAUNCH_FAILED, "wrong update: off by %.2g from %s, and the bound is %g",
                       run->update_error, run->checked_against, update_bound);
    return TN_OK;
}

/* ---- Tensors on the host -------------------------------------------------------------------- */

static array new_array(tn_type type, tn_shape shape)
{
    size_t count = tn_shape_elements(shape);
    return (array){type, count, allocated(calloc(count + 1, tn_type_size(type)))};
}

tn_status read_output(const trial *run, size_t index, array *values)
{
    tn_port_info port = {.size = sizeof port};
    TN_TRY(tn_plan_output(run->plan, index, &port));
    *values = new_array(port.type, port.shape);
    return tn_plan_get(run->plan, port.name, values->data, port.bytes);
}

tn_status read_parameter(const trial *run, const char *name, array *values)
{
    tn_parameter_info info = {.size = sizeof info};
    TN_TRY(tn_parameters_find(run->set, name, &info));
    *values = new_array(info.type, info.shape);
    return tn_parameters_read(run->set, name, values->data, info.bytes);
}

void widen(double *target, array source, size_t first, size_t count)
{
    const char *start = (const char *)source.data + first * tn_type_size(source.type);
    if (source.type != TN_F32) {
        tn_convert(target, TN_F64, start, source.type, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        target[i] = ((const float *)start)[i];
}

array input_array(const trial *run, size_t index)
{
    const trial_input *input = &run->inputs[index];
    return (array){input->port.type, tn_shape_elements(input->port.shape), input->data};
}

double *new_vector(size_t count)
{
    return allocated(calloc(count, sizeof(double)));
}

enum { CHUNK = 4096 };

distance compare_arrays(array actual, array expected, array before, array importance)
{
    distance sums = {0};
    double values[CHUNK], wanted[CHUNK], origins[CHUNK], weights[CHUNK];
    for (size_t first = 0; first < actual.count; first += CHUNK) {
        size_t count = actual.count - first < CHUNK ? actual.count - first : CHUNK;
        widen(values, actual, first, count);
        widen(wanted, expected, first, count);
        if (before.data)
            widen(origins, before, first, count);
        if (importance.data)
            widen(weights, importance, first, count);
        for (size_t i = 0; i < count; i++) {
            if (isinf(wanted[i]) && values[i] == wanted[i]) /* as a weight's bounds may be */
                continue;
            double origin = before.data ? origins[i] : 0;
            double weight = importance.data ? weights[i] : 1;
            add_difference(&sums, weight * (values[i] - origin), weight * (wanted[i] - origin));
        }
    }
    return sums;
}

tn_status open_baseline(trial *run, tn_context **context)
{
    bool on_cpu = strncmp(tn_device_id(tn_context_device(run->context, 0)), "cpu:", 4) == 0;
    run->checked_against = on_cpu ? "reference" : "cpu";
    tn_open_options options = {.size = sizeof options, .flags = TN_OPEN_STRICT};
    return tn_open_with(run->checked_against, &options, context);
}

tn_status close_baseline(trial *baseline, tn_status status)
{
    char *reason = format_text("%s", tn_last_error());
    trial_free(baseline);
    tn_close(baseline->context);
    if (status != TN_OK)
        tn_fail(status, "%s", reason);
    free(reason);
    return status;
}
