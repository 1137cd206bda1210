/* Draws the JSON of compare.py as `tenon bench --svg` does, with PyTorch as one more device. */
#include "../tenon/bench/bench.h"

#include <string.h>

typedef struct bar_list {
    result *results;
    tn_device_info *devices;
    size_t count;
} bar_list;

static void add_bar(bar_list *bars, result bar, const char *device_name, double milliseconds)
{
    tn_device_info *info = &bars->devices[bars->count];
    info->kind = TN_DEVICE_CPU; /* anything but software, which would be marked */
    snprintf(info->name, sizeof info->name, "%s", device_name);
    bar.info = info;
    bar.time.median = milliseconds * 1e-3;
    bars->results[bars->count++] = bar;
}

/* PyTorch's bar follows the last of a workload's. */
static tn_status add_result(bar_list *bars, json_t *entry, const json_t *next, const char *version)
{
    result bar = {0};
    const char *name, *precision;
    json_int_t batch, width, fallback_ops;
    double milliseconds, peer_milliseconds;
    json_error_t error;
    if (json_unpack_ex(entry, &error, 0, "{s:s, s:s, s:s, s:s, s:s, s:I, s:I, s:I, s:F, s:{s:F}}",
                       "workload", &bar.workload, "device", &bar.device, "device_list", &bar.list,
                       "device_name", &name, "precision", &precision, "batch", &batch, "width",
                       &width, "fallback_ops", &fallback_ops, "median_ms", &milliseconds, "peer",
                       "best_ms", &peer_milliseconds) != 0)
        return tn_fail(TN_BAD_FILE, "a result is incomplete: %s", error.text);
    bar.shape = (extents){batch, width, .transpose = 0};
    bar.fallback_ops = (uint64_t)fallback_ops;
    while (bar.precision < TN_PRECISION_HALF &&
           strcmp(precision, tn_precision_name(bar.precision)) != 0)
        bar.precision++;
    add_bar(bars, bar, name, milliseconds);
    if (!json_equal(json_object_get(entry, "workload"), json_object_get(next, "workload")))
        add_bar(bars, (result){bar.workload, "PyTorch", "PyTorch", .shape = bar.shape}, version,
                peer_milliseconds);
    else if (!json_equal(json_object_get(entry, "peer"), json_object_get(next, "peer")))
        return tn_fail(TN_BAD_FILE, "a chart is of CPUs or of GPUs, as PyTorch has one bar");
    return TN_OK;
}

static tn_status draw(json_t *comparison, bar_list *bars, const char *path)
{
    const char *version;
    json_t *results;
    if (json_unpack(comparison, "{s:s, s:o}", "pytorch", &version, "results", &results) != 0 ||
        json_array_size(results) == 0)
        return tn_fail(TN_BAD_FILE, "this is not what `compare.py --json` prints");
    size_t count = json_array_size(results), columns = 0;
    bars->results = allocated(calloc(2 * count, sizeof *bars->results));
    bars->devices = allocated(calloc(2 * count, sizeof *bars->devices));
    for (size_t i = 0; i < count; i++) {
        TN_TRY(
            add_result(bars, json_array_get(results, i), json_array_get(results, i + 1), version));
        if (!columns && bars->count > i + 1)
            columns = bars->count;
    }
    for (size_t i = 0; i < bars->count; i++)
        if (!columns || strcmp(bars->results[i].list, bars->results[i % columns].list) != 0)
            return tn_fail(TN_BAD_FILE, "the workloads ran on different devices");
    return write_chart(path, bars->results, bars->count, columns);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("Usage: chart COMPARISON.json CHART.svg\n", stderr);
        return 2;
    }
    json_error_t error;
    json_t *comparison = json_load_file(argv[1], 0, &error);
    bar_list bars = {0};
    int status = exit_status(comparison ? draw(comparison, &bars, argv[2])
                                        : tn_fail(TN_BAD_FILE, "%s: %s", argv[1], error.text));
    free(bars.devices);
    free(bars.results);
    json_decref(comparison);
    return status;
}
