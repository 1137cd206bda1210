/* libtenon-mpi: data-parallel training over MPI.
 *
 * Every rank builds the same network for its share of each batch, and runs its plans in the same
 * order. All ranks make each call below, in the same order. A rank on which anything fails should
 * call MPI_Abort, since the others wait for it.
 */
#ifndef TENON_MPI_H
#define TENON_MPI_H

#include <mpi.h>
#include <tenon/train.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The ranks that train together. A group and its plans serve one thread at a time. */
typedef struct tn_mpi tn_mpi;

/* Works on a duplicate of the communicator, which the caller may then free. If MPI was initialised
 * with MPI_THREAD_SERIALIZED or more, a thread of the group keeps messages moving during
 * tn_plan_run. Below MPI_THREAD_MULTIPLE the calls of all groups take turns, and the application
 * must make none of its own while a plan runs. */
TN_API tn_status tn_mpi_new(MPI_Comm communicator, tn_mpi **group);
/* After its plans have been freed, and before MPI_Finalize. */
TN_API void tn_mpi_free(tn_mpi *group);

/* Takes the place of tn_minimize. `loss` is the mean over this rank's rows, and `share` their part
 * of the whole batch, which may be 0. Unless NULL, `batch_loss` receives the mean over the batch.
 * An optimiser that accumulates exchanges gradients only when it makes a step; `batch_loss`, if all
 * ranks ask for it, then costs a message of one number in each run. */
TN_API tn_status tn_mpi_minimize(tn_mpi *group, tn_node loss, double share,
                                 const tn_optimizer *optimizer, tn_node *batch_loss);

/* Takes the place of tn_apply_gradients. Each step is on the mean of the ranks' gradients. */
TN_API tn_status tn_mpi_apply_gradients(tn_mpi *group, const tn_node *weights,
                                        const tn_node *gradients, size_t count,
                                        const tn_optimizer *optimizer);

/* Replaces each float node by its sum over the ranks, which has no gradient. List the nodes in the
 * order they are computed: the first travel while the others are still to come. Use it once in a
 * graph, so that all ranks send in one order. */
TN_API tn_status tn_mpi_sum(tn_mpi *group, tn_node *nodes, size_t count);

/* Gives every tensor of the set the value that it has on rank 0. */
TN_API tn_status tn_mpi_broadcast(tn_mpi *group, tn_parameters *set);
/* In the middle of an accumulation, each rank holds gradients of its own. This gives them all the
 * mean, so that one rank's checkpoint holds the whole state. */
TN_API tn_status tn_mpi_prepare_checkpoint(tn_mpi *group, tn_parameters *set);

#ifdef __cplusplus
}
#endif

#endif
