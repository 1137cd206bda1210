/* The job of the ranks that mpirun started. This is a module of its own, so that `tenon` needs MPI
 * only under mpirun. A failure of MPI_COMM_WORLD ends the job, with MPI's own message.
 */
#include "job.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <tenon/mpi.h>

static tn_mpi *group;

static tn_status minimize(tn_node loss, double share, const tn_optimizer *optimizer,
                          tn_node *batch_loss)
{
    return tn_mpi_minimize(group, loss, share, optimizer, batch_loss);
}

static tn_status share_parameters(tn_parameters *set)
{
    return tn_mpi_broadcast(group, set);
}

static void share_bytes(void *data, size_t bytes)
{
    MPI_Bcast(data, (int)bytes, MPI_BYTE, 0, MPI_COMM_WORLD);
}

static double sum(double value)
{
    MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return value;
}

static int finish(int status)
{
    fflush(stdout);
    if (status != EXIT_SUCCESS)
        MPI_Abort(MPI_COMM_WORLD, status);
    MPI_Barrier(MPI_COMM_WORLD); /* no rank may be finalising while another aborts */
    tn_mpi_free(group);
    MPI_Finalize();
    return status;
}

/* Keeps part `turn` of `sharers` of the cores. */
static void keep_share_of_cores(cpu_set_t *cores, int turn, int sharers)
{
    int count = CPU_COUNT(cores), first = turn * count / sharers;
    int end = (turn + 1) * count / sharers;
    for (int core = 0, seen = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, cores)) {
            if (seen < first || seen >= end)
                CPU_CLR(core, cores);
            seen++;
        }
    sched_setaffinity(0, sizeof *cores, cores);
}

/* mpirun often binds several ranks to the same cores, and each would start a thread on all of them.
 * Such ranks divide the cores. */
static void divide_cores(MPI_Comm machine, int local_rank)
{
    cpu_set_t mine = {0};
    sched_getaffinity(0, sizeof mine, &mine);
    int local_ranks, sharers = 1, turn = 0;
    MPI_Comm_size(machine, &local_ranks);
    for (int rank = 0; rank < local_ranks; rank++) {
        cpu_set_t theirs = mine;
        MPI_Bcast(&theirs, sizeof theirs, MPI_BYTE, rank, machine);
        if (rank != local_rank && CPU_EQUAL(&mine, &theirs)) {
            sharers++;
            turn += rank < local_rank;
        }
    }
    if (sharers > 1 && CPU_COUNT(&mine) >= sharers)
        keep_share_of_cores(&mine, turn, sharers);
}

tn_status tenon_join_mpi(job *team)
{
    *team = (job){.minimize = minimize,
                  .share_parameters = share_parameters,
                  .share_bytes = share_bytes,
                  .sum = sum,
                  .finish = finish};
    int thread_level;
    MPI_Comm machine;
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &team->rank);
    MPI_Comm_size(MPI_COMM_WORLD, &team->ranks);
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &team->local_rank);
    divide_cores(machine, team->local_rank);
    MPI_Comm_free(&machine);
    return tn_mpi_new(MPI_COMM_WORLD, &group);
}
