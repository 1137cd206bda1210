/* A workload's memory as the system sees it, by the method that tools/peers uses for PyTorch. */
#include "bench.h"

#include <errno.h>
#include <malloc.h>
#include <math.h>
#include <string.h>

/* A size in /proc/self/status, such as "VmRSS:". */
static tn_status read_status(const char *key, double *bytes)
{
    FILE *file = fopen("/proc/self/status", "r");
    if (!file)
        return tn_fail(TN_IO_ERROR, "cannot read /proc/self/status: %s", strerror(errno));
    char line[256];
    *bytes = -1;
    while (fgets(line, sizeof line, file))
        if (strncmp(line, key, strlen(key)) == 0)
            *bytes = 1024 * strtod(line + strlen(key), NULL);
    fclose(file);
    return *bytes < 0 ? tn_fail(TN_IO_ERROR, "/proc/self/status has no %s", key) : TN_OK;
}

static tn_status restart_peak(void)
{
    FILE *file = fopen("/proc/self/clear_refs", "w");
    if (file)
        fputc('5', file);
    if (!file || fclose(file) != 0)
        return tn_fail(TN_IO_ERROR, "cannot write /proc/self/clear_refs: %s", strerror(errno));
    return TN_OK;
}

tn_status trial_measure_resident(trial *run, double *bytes)
{
    double before = 0, peak = 0;
    trial_reset(run);
    malloc_trim(0);
    TN_TRY(read_status("VmRSS:", &before));
    TN_TRY(trial_prepare(run));
    TN_TRY(trial_load(run, NULL));
    for (size_t i = 0; i < run->input_count; i++) {
        free(run->inputs[i].data);
        run->inputs[i].data = NULL;
    }
    TN_TRY(trial_start(run));
    malloc_trim(0);
    TN_TRY(restart_peak());
    TN_TRY(trial_start(run));
    TN_TRY(trial_start(run));
    TN_TRY(read_status("VmHWM:", &peak));
    *bytes = fmax(0, peak - before);
    return TN_OK;
}
