/* Reports of bad indices. Each kernel that checks indices has a place for one on the device, and
 * the places in use are fetched before a wait. */
#pragma once

#include "driver.h"

enum { GPU_REPORT_PLACES = 4096 };

typedef struct gpu_reports {
    void *memory;
    gpu_pinned fetched;
    bool may_be_written; /* such a kernel was enqueued after the latest fetch */
    /* Whose each place is. The first is shared by the kernels that find no other. */
    const tn_op *owners[GPU_REPORT_PLACES];
    uint32_t last_owned;
} gpu_reports;

tn_status gpu_reports_open(gpu_reports *reports, gpu_driver *driver);
void gpu_reports_close(gpu_reports *reports, gpu_driver *driver);

uint32_t gpu_reports_claim(gpu_reports *reports, const tn_op *op);
void gpu_reports_release(gpu_reports *reports, uint32_t place);

static inline tn_gpu_address gpu_reports_address(const gpu_reports *reports, uint32_t place)
{
    return (tn_gpu_address){reports->memory, place * sizeof(gpu_index_report)};
}

/* Enqueues the download that gpu_reports_take reads once it is done. */
tn_status gpu_reports_fetch(gpu_reports *reports, gpu_driver *driver);
/* TN_BAD_INDEX for the first place that holds a report, which stands for all of them. */
tn_status gpu_reports_take(gpu_reports *reports, gpu_driver *driver);
