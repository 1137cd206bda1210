/* Packed copies of constant weights. The kernels of all plans on a device share one copy of each
 * version of a weight, which lives while one of them holds it. */
#pragma once

#include "product.h"

typedef struct packed_weights packed_weights;

/* Makes the job's kernel hold the copy of the factor as it is now. If there is none, calls `pack`
 * to fill a new one of `bytes`. False if memory ran out, with the job's status set. */
bool packed_acquire(cpu_job *job, const cpu_factor *factor, int64_t bytes,
                    void (*pack)(cpu_job *job));
void packed_release(cpu_device *device, packed_weights *packed);
void *packed_data(const packed_weights *packed);
