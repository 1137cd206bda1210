/* Optimisers over the ranks. Each rank keeps gradients of its own until a step takes their mean. */
#include <stdlib.h>
#include <tenon/ops.h>

#include "base/sized.h"
#include "mpi/group.h"

typedef struct exchange {
    tn_mpi *group;
    tn_node *loss; /* unless NULL, it is summed in the same messages */
} exchange;

static tn_status average_gradients(void *user, tn_node *gradients, size_t count)
{
    const exchange *self = user;
    tn_node *sums = calloc(count + 1, sizeof(tn_node));
    TRY_ALLOC(sums);
    size_t first = self->loss != NULL;
    sums[0] = self->loss ? *self->loss : NULL;
    for (size_t i = 0; i < count; i++) /* the backward pass reaches the last layer first */
        sums[first + i] = gradients[count - 1 - i];
    tn_status status = tn_mpi_sum(self->group, sums, first + count);
    for (size_t i = 0; i < count && status == TN_OK; i++) {
        tn_node sum = sums[first + i];
        sum = tn_cast(sum, tn_type_widen(tn_node_type(sum)));
        gradients[count - 1 - i] = tn_multiply(sum, tn_scalar(sum, 1.0 / self->group->ranks));
    }
    if (self->loss)
        *self->loss = sums[0];
    free(sums);
    return status;
}

static tn_status apply(exchange *self, const tn_node *weights, const tn_node *gradients,
                       size_t count, const tn_optimizer *given)
{
    REQUIRE(TN_HAS(given, lookahead_share), "the size of the optimiser's struct is not set");
    tn_optimizer optimizer = {.size = sizeof optimizer};
    copy_shared_fields(&optimizer, given);
    REQUIRE(!optimizer.combine, "the optimiser combines its gradients already");
    optimizer.combine = average_gradients;
    optimizer.user = self;
    tn_apply_gradients(weights, gradients, count, &optimizer);
    return tn_graph_status(tn_node_graph(weights[0]));
}

tn_status tn_mpi_apply_gradients(tn_mpi *group, const tn_node *weights, const tn_node *gradients,
                                 size_t count, const tn_optimizer *optimizer)
{
    REQUIRE(group && weights && count > 0 && weights[0] && optimizer,
            "tn_mpi_apply_gradients needs a group, weights and an optimiser");
    return apply(&(exchange){group, NULL}, weights, gradients, count, optimizer);
}

/* Assigning the sum keeps its exchange in the plan of a rank that does not read it. */
static tn_status sum_alone(tn_mpi *group, tn_node *loss)
{
    static const char name[] = "mpi.batch_loss";
    tn_graph *graph = tn_node_graph(*loss);
    TN_TRY(tn_mpi_sum(group, loss, 1));
    TN_TRY(tn_parameters_add(tn_graph_parameters(graph), name, TN_ROLE_STATE, TN_F32, TN_SCALAR,
                             NULL));
    tn_assign(tn_parameter(graph, name), tn_cast(*loss, TN_F32));
    return tn_graph_status(graph);
}

tn_status tn_mpi_minimize(tn_mpi *group, tn_node loss, double share, const tn_optimizer *optimizer,
                          tn_node *batch_loss)
{
    REQUIRE(group && loss && optimizer, "tn_mpi_minimize needs a group, a loss and an optimiser");
    REQUIRE(share >= 0 && share <= 1, "a rank's share of a batch is from 0 to 1");
    tn_graph *graph = tn_node_graph(loss);
    size_t count = tn_trainable(loss, NULL, 0);
    TN_TRY(tn_graph_status(graph));
    REQUIRE(count > 0, "the loss depends on no weight that is not frozen");
    tn_node *weights = calloc(2 * count, sizeof(tn_node));
    TRY_ALLOC(weights);
    tn_node *gradients = weights + count;
    tn_trainable(loss, weights, count);

    /* The mean over no rows is NaN, which a share of 0 would not remove. */
    loss = tn_sum(loss);
    tn_node part = share == 0 ? tn_scalar(loss, 0) : tn_multiply(loss, tn_scalar(loss, share));
    tn_node weighted = tn_multiply(part, tn_scalar(part, group->ranks));
    tn_gradients(tn_scale_loss(weighted, optimizer), weights, count, gradients);
    bool accumulates = TN_HAS(optimizer, accumulate) && optimizer->accumulate > 1;
    tn_status status =
        apply(&(exchange){group, accumulates ? NULL : &part}, weights, gradients, count, optimizer);
    free(weights);
    if (status == TN_OK && accumulates && batch_loss)
        status = sum_alone(group, &part);
    if (batch_loss)
        *batch_loss = part;
    return status;
}
