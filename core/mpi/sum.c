/* Summing nodes over the ranks, inside a graph.
 *
 * Each bucket has a host node that starts its all-reduce, and one that waits for it. A token runs
 * through all the starts and then all the waits. So every rank starts its collectives in one order,
 * whatever its devices, and none waits before the last gradient has been computed.
 */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/ops.h>

#include "base/check.h"
#include "mpi/group.h"

/* A bucket is sent once it holds this much: enough to outweigh the latency of a message. */
enum { BUCKET_BYTES = 1 << 19, BUCKET_TENSORS = 64 };

static tn_type travel_type(tn_node node)
{
    return tn_node_type(node) == TN_F64 ? TN_F64 : TN_F32;
}

static size_t travel_bytes(tn_node node)
{
    return (size_t)tn_shape_elements(tn_node_shape(node)) * tn_type_size(travel_type(node));
}

/* inputs: the token, then the tensors. outputs: the token. */
static tn_status start_sum(void *user, const void *const *inputs, void *const *outputs)
{
    bucket *sent = user;
    TN_TRY(bucket_wait(sent)); /* a run that failed may have left it travelling */
    char *place = sent->data;
    for (size_t i = 0; i < sent->count; place += sent->tensor_bytes[i++])
        memcpy(place, inputs[1 + i], sent->tensor_bytes[i]);
    *(int32_t *)outputs[0] = 0;
    return bucket_start(sent);
}

/* inputs: the token. outputs: the token, then the sums. */
static tn_status finish_sum(void *user, const void *const *inputs, void *const *outputs)
{
    (void)inputs;
    bucket *sent = user;
    TN_TRY(bucket_wait(sent));
    const char *place = sent->data;
    for (size_t i = 0; i < sent->count; place += sent->tensor_bytes[i++])
        memcpy(outputs[1 + i], place, sent->tensor_bytes[i]);
    *(int32_t *)outputs[0] = 0;
    return TN_OK;
}

/* Makes a bucket of as many of the nodes as belong together. */
static tn_status new_bucket(tn_mpi *group, const tn_node *nodes, size_t count, bucket **result)
{
    bucket *made = calloc(1, sizeof *made + BUCKET_TENSORS * sizeof *made->tensor_bytes);
    TRY_ALLOC(made);
    group_adopt(group, made);
    made->type = travel_type(nodes[0]);
    for (; made->count < count && made->count < BUCKET_TENSORS && made->bytes < BUCKET_BYTES &&
           travel_type(nodes[made->count]) == made->type;
         made->count++) {
        made->tensor_bytes[made->count] = travel_bytes(nodes[made->count]);
        made->bytes += made->tensor_bytes[made->count];
    }
    REQUIRE(made->bytes / tn_type_size(made->type) <= INT_MAX,
            "MPI sums fewer than 2^31 values at once, and a tensor has more");
    TRY_ALLOC(made->data = malloc(made->bytes + 1));
    *result = made;
    return TN_OK;
}

static tn_node add_start(bucket *sent, tn_node token, const tn_node *nodes)
{
    tn_node inputs[1 + BUCKET_TENSORS] = {token};
    for (size_t i = 0; i < sent->count; i++)
        inputs[1 + i] = tn_cast(nodes[i], sent->type);
    tn_custom_op op = {.size = sizeof op,
                       .name = "start all-reduce",
                       .output_count = 1,
                       .output_types = &(tn_type){TN_I32},
                       .output_shapes = &TN_SCALAR,
                       .user = sent};
    tn_call_host(tn_node_graph(token), &op, start_sum, inputs, 1 + sent->count, &token);
    return token;
}

static tn_node add_finish(bucket *sent, tn_node token, tn_node *nodes)
{
    tn_type types[1 + BUCKET_TENSORS] = {TN_I32};
    tn_shape shapes[1 + BUCKET_TENSORS] = {TN_SCALAR};
    tn_node outputs[1 + BUCKET_TENSORS];
    for (size_t i = 0; i < sent->count; i++) {
        types[1 + i] = sent->type;
        shapes[1 + i] = tn_node_shape(nodes[i]);
    }
    tn_custom_op op = {.size = sizeof op,
                       .name = "finish all-reduce",
                       .output_count = 1 + (uint32_t)sent->count,
                       .output_types = types,
                       .output_shapes = shapes,
                       .user = sent};
    tn_call_host(tn_node_graph(token), &op, finish_sum, &token, 1, outputs);
    for (size_t i = 0; i < sent->count; i++)
        nodes[i] = tn_cast(outputs[1 + i], tn_node_type(nodes[i]));
    return outputs[0];
}

tn_status tn_mpi_sum(tn_mpi *group, tn_node *nodes, size_t count)
{
    REQUIRE(group && (nodes || !count), "tn_mpi_sum needs a group and nodes");
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(nodes[i], "node %zu of tn_mpi_sum is NULL", i);
        TN_TRY(tn_graph_status(tn_node_graph(nodes[i])));
        REQUIRE(tn_type_is_float(tn_node_type(nodes[i])) && travel_bytes(nodes[i]),
                "node %zu of tn_mpi_sum is empty or is not of a float type", i);
        digest =
            add_to_digest(add_to_digest(digest, travel_type(nodes[i])), travel_bytes(nodes[i]));
    }
    TN_TRY(group_agree(group, digest, "the tensors that they sum"));
    if (!count)
        return TN_OK;

    tn_graph *graph = tn_node_graph(nodes[0]);
    tn_node token = tn_fill(graph, TN_I32, TN_SCALAR, 0);
    bucket *first = NULL, *sent;
    for (size_t done = 0; done < count; done += sent->count) {
        TN_TRY(new_bucket(group, nodes + done, count - done, &sent));
        token = add_start(sent, token, nodes + done);
        first = first ? first : sent;
    }
    for (sent = first; sent; nodes += sent->count, sent = sent->next)
        token = add_finish(sent, token, nodes);
    return tn_graph_status(graph);
}
