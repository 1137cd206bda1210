/* The processes that train together: this one alone, or the ranks that mpirun started. */
#pragma once

#include <tenon/train.h>

/* Every rank makes each call, in the same order. */
typedef struct job {
    int rank, ranks;
    int local_rank; /* among the ranks on this machine */
    /* As tn_mpi_minimize and tn_mpi_broadcast. */
    tn_status (*minimize)(tn_node loss, double share, const tn_optimizer *optimizer,
                          tn_node *batch_loss);
    tn_status (*share_parameters)(tn_parameters *set);
    void (*share_bytes)(void *data, size_t bytes); /* rank 0's replace the others' */
    double (*sum)(double value);
    /* Passes on the exit status, after the job's plans have been freed. A failure instead ends
     * every rank at once, this one included. */
    int (*finish)(int status);
} job;

/* Loads MPI only under mpirun, and exits with status 1 if that fails. */
const job *join_job(void);

/* exit_status, naming the rank where there are several. A failure there does not return. */
int job_exit_status(const job *team, tn_status status);

struct invocation;

/* open_devices, but under mpirun a device without an index is the GPU of the local rank. */
tn_status open_job_devices(const struct invocation *call, const job *team, const char *list,
                           tn_context **context);

/* The one symbol of the module mpirun.so. */
typedef tn_status join_mpi_fn(job *team);
TN_API join_mpi_fn tenon_join_mpi;
