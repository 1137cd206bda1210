/* Reading the indices and labels of an op. */
#pragma once

#include "stream.h"

typedef struct index_row {
    const void *first;
    int64_t stride;
    bool wide;
} index_row;

static inline index_row index_row_of(const cpu_job *job, uint32_t input, int64_t row)
{
    const tn_operand *operand = job->launch->op->inputs[input];
    int64_t offset = operand->offset + row * operand->strides[0];
    return (index_row){element_at(input_address(job, input), operand->type, offset),
                       operand->rank > 1 ? operand->strides[1] : 0, operand->type == TN_I64};
}

static inline int64_t index_in_row(index_row row, int64_t column)
{
    return row.wide ? ((const int64_t *)row.first)[column * row.stride]
                    : ((const int32_t *)row.first)[column * row.stride];
}

static inline index_row index_vector_of(const cpu_job *job, uint32_t input)
{
    index_row all = index_row_of(job, input, 0);
    all.stride = job->launch->op->inputs[input]->strides[0];
    return all;
}

/* Whether the index is in [0, limit). If not, the launch will report it. */
static inline bool check_index(cpu_job *job, int64_t index, int64_t limit)
{
    if (index >= 0 && index < limit)
        return true;
    if (!atomic_exchange_explicit(&job->met_bad_index, true, memory_order_relaxed)) {
        job->bad_index = index;
        job->index_limit = limit;
    }
    return false;
}
