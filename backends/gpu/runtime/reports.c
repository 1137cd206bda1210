/* Handing out the places for reports of bad indices, and reading them back. */
#include "reports.h"

#include "ops/list.h"

#define ALL_BYTES (GPU_REPORT_PLACES * sizeof(gpu_index_report))

tn_status gpu_reports_open(gpu_reports *reports, gpu_driver *driver)
{
    GPU_TRY(gpu_driver_alloc(driver, ALL_BYTES, &reports->memory));
    GPU_TRY(gpu_driver_pin(driver, ALL_BYTES, &reports->fetched));
    memset(reports->fetched.address, 0, ALL_BYTES);
    return TN_OK;
}

void gpu_reports_close(gpu_reports *reports, gpu_driver *driver)
{
    if (reports->fetched.address)
        gpu_driver_unpin(driver, &reports->fetched);
    if (reports->memory)
        gpu_driver_free(driver, reports->memory);
}

/* Takes the lowest free place. A plan prepares its kernels in the order in which they run, so a
 * lookup's report comes before that of its gradient. */
uint32_t gpu_reports_claim(gpu_reports *reports, const tn_op *op)
{
    for (uint32_t place = 1; place < GPU_REPORT_PLACES; place++) {
        if (reports->owners[place])
            continue;
        reports->owners[place] = op;
        reports->last_owned = place > reports->last_owned ? place : reports->last_owned;
        return place;
    }
    return 0;
}

void gpu_reports_release(gpu_reports *reports, uint32_t place)
{
    reports->owners[place] = NULL;
    while (reports->last_owned > 0 && !reports->owners[reports->last_owned])
        reports->last_owned--;
}

static size_t used_bytes(const gpu_reports *reports)
{
    return (reports->last_owned + 1) * sizeof(gpu_index_report);
}

tn_status gpu_reports_fetch(gpu_reports *reports, gpu_driver *driver)
{
    if (reports->may_be_written)
        GPU_TRY(gpu_driver_download(driver, &reports->fetched, 0, gpu_reports_address(reports, 0),
                                    used_bytes(reports)));
    reports->may_be_written = false;
    return TN_OK;
}

tn_status gpu_reports_take(gpu_reports *reports, gpu_driver *driver)
{
    for (uint32_t place = 0; place <= reports->last_owned; place++) {
        gpu_index_report found;
        memcpy(&found, reports->fetched.address + place * sizeof found, sizeof found);
        if (found.limit == 0)
            continue;
        memset(reports->fetched.address, 0, used_bytes(reports));
        GPU_TRY(gpu_driver_zero(driver, gpu_reports_address(reports, 0), ALL_BYTES));
        return fail_bad_index(gpu_host, reports->owners[place], found.index, found.limit);
    }
    return TN_OK;
}
