/* What the files that build workloads share. */
#pragma once

#include "bench.h"

#include <tenon/train.h>

static inline tn_type float_type(const trial *run)
{
    return run->workload->traits & WORKLOAD_F16 ? TN_F16 : TN_F32;
}

static inline tn_node floats(trial *run, const char *name, tn_shape shape)
{
    return random_input(run, name, float_type(run), shape, -1, 1);
}

static inline tn_node indices(trial *run, const char *name, tn_shape shape, int64_t limit)
{
    return random_input(run, name, TN_I32, shape, 0, (double)limit);
}

/* Makes the graph a step of training, with the output "loss". */
tn_status add_training(const trial *run, tn_node loss, tn_optimizer optimizer);

/* In large_models.c. */
tn_status build_resnet(trial *run);
tn_status build_gpt(trial *run);
tn_status build_attention(trial *run);

/* In generation.c. */
tn_status build_generation(trial *run);
tn_status check_generation(trial *run);
tn_status decode_step(trial *run);
tn_status prefill_step(trial *run);
tn_status explain_generation(trial *run, const char *title);
tn_status start_generation(trial *run);
