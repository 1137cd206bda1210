/* TreeEnsemble. All samples go down all trees together, one level at a time. A place in a tree is
 * the number of an inner node, or the number of those plus that of a leaf. */
#include "onnx/op.h"

#include <math.h>

enum { MOST_LEVELS = 256 };
enum test { LESS_EQUAL, LESS, GREATER_EQUAL, GREATER, EQUAL, NOT_EQUAL, MEMBER };

/* Tables with an entry for each inner node. */
typedef struct forest {
    int64_t nodes;
    int64_t *next[2]; /* the places after a test that is false, and true */
    tn_node features, splits, tests, missing_is_true;
    tn_node members; /* [nodes, most of any], filled up with NaN */
} forest;

static tn_status read_branches(onnx_call *call, forest *trees)
{
    for (int side = 0; side < 2; side++) {
        onnx_list ids = onnx_ints(call, side ? "nodes_truenodeids" : "nodes_falsenodeids");
        onnx_list is_leaf = onnx_ints(call, side ? "nodes_trueleafs" : "nodes_falseleafs");
        REQUIRE(ids.count == trees->nodes && is_leaf.count == ids.count,
                "its lists of nodes differ in length");
        TRY_ALLOC(trees->next[side] =
                      onnx_pool_alloc(call->pool, (uint64_t)ids.count, sizeof(int64_t)));
        for (int64_t i = 0; i < ids.count; i++) {
            REQUIRE(ids.items[i] >= 0 && ids.items[i] < (is_leaf.items[i] ? INT32_MAX : ids.count),
                    "a branch leads to no node");
            trees->next[side][i] = ids.items[i] + (is_leaf.items[i] ? ids.count : 0);
        }
    }
    return TN_OK;
}

/* Raises each node above its children until nothing changes. */
static tn_status count_levels(onnx_call *call, const forest *trees, int64_t *levels)
{
    int64_t *heights = onnx_pool_alloc(call->pool, (uint64_t)trees->nodes, sizeof *heights);
    TRY_ALLOC(heights);
    *levels = 1;
    for (bool has_risen = true; has_risen;) {
        has_risen = false;
        for (int64_t i = 2 * trees->nodes; i-- > 0;) {
            int64_t child = trees->next[i % 2][i / 2];
            if (child >= trees->nodes || heights[child] < heights[i / 2])
                continue;
            heights[i / 2] = heights[child] + 1;
            *levels = heights[i / 2] < *levels ? *levels : heights[i / 2] + 1;
            FAIL_UNLESS(*levels <= MOST_LEVELS, TN_UNSUPPORTED,
                        "not supported: a tree with a cycle, or of over %d levels", MOST_LEVELS);
            has_risen = true;
        }
    }
    return TN_OK;
}

/* The file lists the sets in the order of their nodes, each ended by a NaN. */
static tn_status read_members(onnx_call *call, tn_type type, forest *trees)
{
    onnx_tensor tests, listed = {TN_F64, TN_SHAPE(0), NULL};
    TN_TRY(onnx_array(call, "nodes_modes", &tests));
    REQUIRE(tests.type == TN_U8 && tn_shape_elements(tests.shape) == trees->nodes,
            "'nodes_modes' needs a u8 for each node");
    if (onnx_attribute(call, "membership_values"))
        TN_TRY(onnx_array(call, "membership_values", &listed));
    int64_t count = tn_shape_elements(listed.shape), width = 1;
    double *values = onnx_pool_alloc(call->pool, (uint64_t)count, sizeof *values);
    TRY_ALLOC(values);
    tn_convert(values, TN_F64, listed.data, listed.type, (size_t)count);
    for (int64_t i = 0, run = 0; i < count; i++) {
        run = isnan(values[i]) ? 0 : run + 1;
        width = run > width ? run : width;
    }
    double *table = onnx_pool_alloc(call->pool, (uint64_t)(trees->nodes * width), sizeof *table);
    TRY_ALLOC(table);
    for (int64_t node = 0, next = 0; node < trees->nodes; node++) {
        bool is_set = ((const uint8_t *)tests.data)[node] == MEMBER;
        for (int64_t i = 0; i < width; i++)
            table[node * width + i] =
                is_set && next < count && !isnan(values[next]) ? values[next++] : NAN;
        next += is_set;
    }
    trees->members =
        tn_cast(tn_constant(call->graph, TN_F64, TN_SHAPE(trees->nodes, width), table), type);
    return TN_OK;
}

static tn_status read_forest(onnx_call *call, tn_type type, forest *trees)
{
    TN_TRY(onnx_vector(call, "nodes_featureids", TN_I32, &trees->features));
    TN_TRY(onnx_vector(call, "nodes_splits", type, &trees->splits));
    TN_TRY(onnx_vector(call, "nodes_modes", TN_I32, &trees->tests));
    trees->nodes = onnx_count(trees->features);
    trees->missing_is_true = tn_fill(call->graph, TN_BOOL, TN_SHAPE(trees->nodes), 0);
    if (onnx_attribute(call, "nodes_missing_value_tracks_true"))
        TN_TRY(
            onnx_vector(call, "nodes_missing_value_tracks_true", TN_BOOL, &trees->missing_is_true));
    TN_TRY(read_branches(call, trees));
    return read_members(call, type, trees);
}

static tn_node passes_test(const forest *trees, tn_node x, tn_node nodes)
{
    static tn_node (*const comparisons[MEMBER])(tn_node, tn_node) = {
        tn_less_equal, tn_less, tn_greater_equal, tn_greater, tn_equal, tn_not_equal};
    tn_node value = tn_gather_elements(x, tn_gather(trees->features, nodes, 0), 1);
    tn_node split = tn_gather(trees->splits, nodes, 0), test = tn_gather(trees->tests, nodes, 0);
    tn_node matches = tn_equal(onnx_insert_axis(value, 2), tn_gather(trees->members, nodes, 0));
    tn_node passes = tn_reduce(matches, TN_METHOD_MAX, TN_SHAPE(2), false);
    for (int kind = 0; kind < MEMBER; kind++)
        passes = tn_where(tn_equal(test, tn_scalar(test, kind)), comparisons[kind](value, split),
                          passes);
    return tn_or(passes, tn_and(tn_is_nan(value), tn_gather(trees->missing_is_true, nodes, 0)));
}

/* [samples, trees] */
static tn_status find_leaves(onnx_call *call, tn_node *leaves)
{
    tn_node x = call->inputs[0], places, next[2];
    forest trees;
    int64_t levels;
    REQUIRE(onnx_rank(x) == 2, "the input must be [samples, features]");
    TN_TRY(read_forest(call, tn_node_type(x), &trees));
    TN_TRY(count_levels(call, &trees, &levels));
    TN_TRY(onnx_vector(call, "tree_roots", TN_I64, &places));
    places = tn_broadcast(places, TN_SHAPE(onnx_size(x, 0), onnx_count(places)));
    for (int side = 0; side < 2; side++)
        next[side] = tn_constant(call->graph, TN_I64, TN_SHAPE(trees.nodes), trees.next[side]);
    for (int64_t level = 0; level < levels; level++) {
        tn_node nodes = tn_minimum(places, onnx_integer(places, trees.nodes - 1));
        tn_node below = tn_where(passes_test(&trees, x, nodes), tn_gather(next[1], nodes, 0),
                                 tn_gather(next[0], nodes, 0));
        places = tn_where(tn_equal(nodes, places), below, places);
    }
    *leaves = onnx_plus(places, (double)-trees.nodes);
    return TN_OK;
}

static tn_status transform(onnx_call *call, tn_node y)
{
    enum { NONE, SOFTMAX, LOGISTIC, SOFTMAX_OF_NONZERO };
    int64_t kind = onnx_int(call, "post_transform", NONE);
    FAIL_UNLESS(kind >= NONE && kind <= SOFTMAX_OF_NONZERO, TN_UNSUPPORTED,
                "not supported: post_transform %" PRId64, kind);
    if (kind == SOFTMAX_OF_NONZERO)
        y = tn_where(tn_equal(y, tn_scalar(y, 0)), tn_scalar(y, -INFINITY), y);
    return onnx_yield(call, kind == NONE ? y : kind == LOGISTIC ? tn_sigmoid(y) : tn_softmax(y, 1));
}

static tn_status tree_ensemble(onnx_call *call)
{
    enum { AVERAGE, SUM, MIN, MAX };
    int64_t kind = onnx_int(call, "aggregate_function", SUM);
    REQUIRE(kind >= AVERAGE && kind <= MAX, "'aggregate_function' is out of range");
    tn_node leaves, weights, targets;
    TN_TRY(find_leaves(call, &leaves));
    TN_TRY(onnx_vector(call, "leaf_weights", tn_node_type(call->inputs[0]), &weights));
    TN_TRY(onnx_vector(call, "leaf_targetids", TN_I32, &targets));
    tn_node counts =
        tn_one_hot(tn_gather(targets, leaves, 0), TN_BOOL, onnx_int(call, "n_targets", 1));
    tn_node neutral = tn_scalar(weights, kind == MIN ? INFINITY : kind == MAX ? -INFINITY : 0);
    tn_node votes = tn_where(counts, onnx_insert_axis(tn_gather(weights, leaves, 0), 2), neutral);
    tn_method method = kind == MIN   ? TN_METHOD_MIN
                       : kind == MAX ? TN_METHOD_MAX
                       : kind == SUM ? TN_METHOD_SUM
                                     : TN_METHOD_MEAN;
    tn_node y = tn_reduce(votes, method, TN_SHAPE(1), false);
    return transform(call, tn_where(tn_equal(y, neutral), tn_scalar(y, 0), y));
}

const onnx_op onnx_tree_ops[] = {
    {"TreeEnsemble", 1, 1, 1, tree_ensemble, .widens = true, .domain = ONNX_ML},
    {0},
};
