/* Prints what tn_mpi_minimize makes of a loss whose only weight is frozen. */
#include <stdio.h>
#include <tenon/layers.h>
#include <tenon/mpi.h>

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    tn_mpi *group;
    tn_context *context;
    if (tn_mpi_new(MPI_COMM_WORLD, &group) || tn_open("cpu", &context))
        return MPI_Abort(MPI_COMM_WORLD, 1);
    tn_parameters *set = tn_parameters_new(context);
    tn_graph *graph = tn_graph_new(set);
    tn_node loss = tn_weight(graph, "w", TN_F32, TN_SCALAR, TN_UNIFORM, 1, 0);
    tn_parameters_freeze(set, "w", true);
    tn_optimizer sgd = tn_sgd(1);
    puts(tn_mpi_minimize(group, loss, 1, &sgd, NULL) == TN_OK ? "accepted" : tn_last_error());

    tn_graph_free(graph);
    tn_parameters_free(set);
    tn_close(context);
    tn_mpi_free(group);
    return MPI_Finalize();
}
