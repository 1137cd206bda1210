/* Prints how often two calls of MPI overlapped, while the threads of two groups kept messages
 * moving under MPI_THREAD_SERIALIZED. */
#include <stdatomic.h>
#include <stdio.h>
#include <tenon/mpi.h>
#include <tenon/tenon.h>
#include <unistd.h>

enum { GROUPS = 2, RUNS = 20, CALL_MICROSECONDS = 500 };

static atomic_int inside, overlaps;

/* Takes the place of one of MPI's functions, and lingers in it. */
#define WATCH(name, parameters, arguments)                                                         \
    __attribute__((visibility("default"))) int MPI_##name parameters                               \
    {                                                                                              \
        overlaps += inside++ > 0;                                                                  \
        usleep(CALL_MICROSECONDS);                                                                 \
        int code = PMPI_##name arguments;                                                          \
        inside--;                                                                                  \
        return code;                                                                               \
    }

WATCH(Request_get_status, (MPI_Request request, int *done, MPI_Status *status),
      (request, done, status))
WATCH(Wait, (MPI_Request * request, MPI_Status *status), (request, status))
WATCH(Iallreduce,
      (const void *sent, void *received, int count, MPI_Datatype type, MPI_Op op,
       MPI_Comm communicator, MPI_Request *request),
      (sent, received, count, type, op, communicator, request))

static tn_status run(tn_parameters *set, tn_mpi *groups[GROUPS])
{
    tn_graph *graph = tn_graph_new(set);
    tn_node x = tn_input(graph, "x", TN_F32, TN_SCALAR), sums[GROUPS] = {x, tn_add(x, x)};
    for (int i = 0; i < GROUPS; i++)
        TN_TRY(tn_mpi_sum(groups[i], &sums[i], 1));
    tn_output(tn_add(sums[0], sums[1]), "y");
    tn_plan *plan;
    TN_TRY(tn_compile(graph, NULL, &plan));
    float value = 1;
    TN_TRY(tn_plan_set(plan, "x", &value, sizeof value));
    for (int i = 0; i < RUNS; i++)
        TN_TRY(tn_plan_run(plan));
    TN_TRY(tn_plan_get(plan, "y", &value, sizeof value));
    printf("%g, %d overlaps\n", value, overlaps);
    tn_plan_free(plan);
    tn_graph_free(graph);
    return TN_OK;
}

int main(int argc, char **argv)
{
    int level;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    tn_mpi *groups[GROUPS];
    tn_context *context;
    if (tn_mpi_new(MPI_COMM_WORLD, &groups[0]) || tn_mpi_new(MPI_COMM_WORLD, &groups[1]) ||
        tn_open("cpu", &context))
        return MPI_Abort(MPI_COMM_WORLD, 1);
    tn_parameters *set = tn_parameters_new(context);
    if (run(set, groups) != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    tn_parameters_free(set);
    tn_close(context);
    for (int i = 0; i < GROUPS; i++)
        tn_mpi_free(groups[i]);
    return MPI_Finalize();
}
