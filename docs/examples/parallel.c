/* Data-parallel training: the ranks fit the line y = 2x + 1 together, each on its own points.
 *
 * Usage: mpirun -n RANKS parallel [DEVICE]
 */
#include <stdio.h>
#include <tenon/layers.h>
#include <tenon/mpi.h>
#include <tenon/plan.h>

enum { ROWS = 2 };

/* The other ranks would wait for one that fails, so it ends them all. */
static void check(tn_status status)
{
    if (status == TN_OK)
        return;
    fprintf(stderr, "%s\n", tn_last_error());
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static tn_plan *compile_step(tn_mpi *group, int ranks, tn_parameters *set)
{
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SHAPE(ROWS, 1));
    tn_node y = tn_input(graph, "y", TN_F32, TN_SHAPE(ROWS, 1));
    tn_node loss = tn_mean(tn_squared_difference(tn_linear(x, "line", 1), y));
    tn_optimizer optimizer = tn_momentum(0.1);
    check(tn_mpi_minimize(group, loss, 1.0 / ranks, &optimizer, NULL));
    tn_plan *plan = NULL;
    check(tn_compile(graph, NULL, &plan));
    tn_graph_free(graph);
    return plan;
}

int main(int argc, char **argv)
{
    int thread_level, rank, ranks;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &thread_level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    tn_mpi *group = NULL;
    tn_context *context = NULL;
    check(tn_mpi_new(MPI_COMM_WORLD, &group));
    check(tn_open(argv[1], &context));
    tn_parameters *set = tn_parameters_new(context);
    tn_plan *plan = compile_step(group, ranks, set);
    check(tn_mpi_broadcast(group, set));

    /* With several ranks, none has enough points to find the line alone. */
    float x[ROWS], y[ROWS];
    for (int row = 0; row < ROWS; row++) {
        x[row] = ranks > 1 ? (float)(rank % 3 - 1) : (float)row;
        y[row] = 2 * x[row] + 1;
    }
    check(tn_plan_set(plan, "x", x, sizeof x));
    check(tn_plan_set(plan, "y", y, sizeof y));
    for (int step = 0; step < 300; step++)
        check(tn_plan_run(plan));

    float slope, offset;
    check(tn_parameters_read(set, "line.weight", &slope, sizeof slope));
    check(tn_parameters_read(set, "line.bias", &offset, sizeof offset));
    if (rank == 0)
        printf("y = %.3f x + %.3f\n", slope, offset);
    tn_plan_free(plan);
    tn_parameters_free(set);
    tn_close(context);
    tn_mpi_free(group);
    MPI_Finalize();
    return 0;
}
