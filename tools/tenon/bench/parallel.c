/* `tenon bench` under mpirun: the ranks make each training step together, on shares of its batch.
 */
#include "bench.h"

#include <inttypes.h>

int64_t share_of_batch(const job *team, int64_t batch)
{
    return batch / team->ranks + (team->rank < batch % team->ranks);
}

void require_parallel(const workload *chosen, const char *name, int64_t batch, const job *team)
{
    if (!(chosen->traits & WORKLOAD_TRAINS))
        wrong_usage("under mpirun only workloads that train can be timed, and %s does not", name);
    if (batch < team->ranks)
        wrong_usage("a batch of %" PRId64 " is too small for %d ranks", batch, team->ranks);
}

tn_status trial_join(trial *run, const job *team)
{
    double rows = (double)run->shape.batch;
    trial_reset(run);
    run->team = team;
    run->share = rows / team->sum(rows);
    TN_TRY(trial_prepare(run));
    run->flops /= run->share;
    TN_TRY(trial_load(run, NULL));
    return trial_start(run);
}
