/* Accumulates known gradients on every rank, moves to another set through rank 0's checkpoint in
 * the middle of a step, and prints the weight, the exchanges so far and the loss after each run. */
#include <stdio.h>
#include <tenon/io.h>
#include <tenon/mpi.h>
#include <tenon/tenon.h>

enum { WEIGHTS = 64, RUNS = 3 };

static int exchanges, rank, ranks;

/* Takes the place of MPI's own, through its profiling interface. The loss alone does not count. */
__attribute__((visibility("default"))) int MPI_Iallreduce(const void *sent, void *received,
                                                          int count, MPI_Datatype type, MPI_Op op,
                                                          MPI_Comm communicator,
                                                          MPI_Request *request)
{
    exchanges += count > 1;
    return PMPI_Iallreduce(sent, received, count, type, op, communicator, request);
}

static tn_status compile(tn_mpi *group, tn_parameters *set, bool minimizes, tn_plan **plan)
{
    tn_graph *graph = tn_graph_new(set);
    tn_node w = tn_weight(graph, "w", TN_F32, TN_SHAPE(WEIGHTS), TN_UNIFORM, 0, 0), gradient;
    tn_node g = tn_input(graph, "g", TN_F32, TN_SCALAR);
    tn_node loss = tn_add(g, tn_sum(tn_multiply(tn_subtract(w, tn_stop_gradient(w)), g)));
    tn_optimizer sgd = tn_sgd(1);
    sgd.accumulate = RUNS;
    sgd.loss_scale = 1024;
    tn_status status;
    if (minimizes) {
        status = tn_mpi_minimize(group, loss, 1.0 / ranks, &sgd, &loss);
    } else {
        tn_gradients(tn_scale_loss(loss, &sgd), &w, 1, &gradient);
        status = tn_mpi_apply_gradients(group, &w, &gradient, 1, &sgd);
    }
    if (rank == 0)
        tn_output(loss, "loss");
    if (status == TN_OK)
        status = tn_compile(graph, NULL, plan);
    tn_graph_free(graph);
    return status;
}

static tn_status run(tn_parameters *set, tn_plan *plan, float gradient)
{
    float weights[WEIGHTS], loss;
    TN_TRY(tn_plan_set(plan, "g", &gradient, sizeof gradient));
    TN_TRY(tn_plan_run(plan));
    if (rank > 0)
        return TN_OK;
    TN_TRY(tn_parameters_read(set, "w", weights, sizeof weights));
    TN_TRY(tn_plan_get(plan, "loss", &loss, sizeof loss));
    printf("%.3g %d %.3g\n", weights[0], exchanges, loss);
    return TN_OK;
}

static tn_status train(tn_mpi *group, tn_parameters *sets[2], tn_plan *plans[2])
{
    for (int i = 0; i < 2; i++)
        TN_TRY(compile(group, sets[i], i == 0, &plans[i]));
    for (int number = 0; number < 2 * RUNS; number++) {
        int resumed = number > RUNS;
        TN_TRY(run(sets[resumed], plans[resumed], (float)(number + 10 * rank)));
        if (number != RUNS)
            continue;
        TN_TRY(tn_mpi_prepare_checkpoint(group, sets[0]));
        if (rank == 0) {
            TN_TRY(tn_checkpoint_save(sets[0], "accumulated", NULL));
            TN_TRY(tn_checkpoint_load(sets[1], "accumulated", NULL));
        }
        TN_TRY(tn_mpi_broadcast(group, sets[1]));
    }
    return TN_OK;
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    tn_mpi *group;
    tn_context *context;
    if (tn_mpi_new(MPI_COMM_WORLD, &group) || tn_open("cpu", &context))
        return MPI_Abort(MPI_COMM_WORLD, 1);
    tn_parameters *sets[] = {tn_parameters_new(context), tn_parameters_new(context)};
    tn_plan *plans[2];
    if (train(group, sets, plans) != TN_OK) {
        fprintf(stderr, "%s\n", tn_last_error());
        return MPI_Abort(MPI_COMM_WORLD, 1);
    }
    for (int i = 0; i < 2; i++) {
        tn_plan_free(plans[i]);
        tn_parameters_free(sets[i]);
    }
    tn_close(context);
    tn_mpi_free(group);
    return MPI_Finalize();
}
