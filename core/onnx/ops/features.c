/* The ops of classical machine learning that prepare numeric features. */
#include "onnx/op.h"

#include <stdio.h>

static tn_status extract_features(onnx_call *call)
{
    tn_node x = call->inputs[0];
    x = onnx_rank(x) == 1 ? onnx_insert_axis(x, 0) : x;
    return onnx_yield(call, tn_gather(x, onnx_along(call->inputs[1], 0, 1), -1));
}

static tn_status binarize(onnx_call *call)
{
    tn_node x = call->inputs[0], threshold = tn_scalar(x, onnx_float(call, "threshold", 0));
    return onnx_yield(call, tn_cast(tn_greater(x, threshold), tn_node_type(x)));
}

static tn_status scale(onnx_call *call)
{
    tn_node offset, factor;
    TN_TRY(onnx_vector(call, "offset", TN_F32, &offset));
    TN_TRY(onnx_vector(call, "scale", TN_F32, &factor));
    return onnx_yield(call,
                      tn_multiply(tn_subtract(tn_cast(call->inputs[0], TN_F32), offset), factor));
}

/* The attribute of whichever of three names is there, or NULL. */
static tn_status read_labels(onnx_call *call, const char *prefix, const char *plural,
                             tn_node *labels)
{
    static const char *const kinds[] = {"tensor", "int64", "float"};
    *labels = NULL;
    for (size_t i = 0; i < COUNT_OF(kinds) && !*labels; i++) {
        char name[32];
        onnx_tensor array;
        snprintf(name, sizeof name, "%s_%s%s", prefix, kinds[i], i ? plural : "");
        if (!onnx_attribute(call, name))
            continue;
        TN_TRY(onnx_array(call, name, &array));
        *labels = onnx_along(tn_constant(call->graph, array.type, array.shape, array.data), 0, 1);
    }
    return TN_OK;
}

/* The last of equal keys wins, and a NaN matches a NaN. */
static tn_status encode_labels(onnx_call *call)
{
    tn_node x = call->inputs[0], keys, values, otherwise;
    TN_TRY(read_labels(call, "keys", "s", &keys));
    TN_TRY(read_labels(call, "values", "s", &values));
    TN_TRY(read_labels(call, "default", "", &otherwise));
    REQUIRE(keys && values && onnx_count(keys) == onnx_count(values),
            "it needs a value for each key");
    tn_type type = tn_node_type(values);
    if (!otherwise)
        otherwise = tn_fill(call->graph, type, TN_SHAPE(1), tn_type_is_float(type) ? -0.0 : -1);
    x = onnx_insert_axis(x, onnx_rank(x));
    tn_node matches = tn_or(tn_equal(x, keys), tn_and(tn_is_nan(x), tn_is_nan(keys)));
    tn_node places = tn_range(call->graph, TN_I32, onnx_count(keys), 1, 1);
    places = tn_reduce(tn_where(matches, places, tn_scalar(places, 0)), TN_METHOD_MAX, TN_SHAPE(-1),
                       false);
    tn_node table = tn_concat((tn_node[]){tn_cast(otherwise, type), values}, 2, 0);
    return onnx_yield(call, tn_gather(table, places, 0));
}

/* How often each of the n-grams [count, n] is in each row, with `distance` between its items. */
static tn_node count_grams(tn_node rows, tn_node grams, int64_t distance)
{
    int64_t n = onnx_size(grams, 1), starts = onnx_size(rows, 1) - (n - 1) * distance;
    tn_node matches = tn_fill(tn_node_graph(rows), TN_BOOL, TN_SCALAR, 1);
    for (int64_t i = 0; i < n; i++)
        matches = tn_and(matches,
                         tn_equal(onnx_insert_axis(tn_slice(rows, 1, i * distance, starts, 1), 1),
                                  tn_slice(grams, 1, i, 1, 1)));
    return tn_reduce(tn_cast(matches, TN_F32), TN_METHOD_SUM, TN_SHAPE(2), false);
}

/* For one length of n-gram, with every allowed distance: [rows, count]. */
static tn_node count_with_skips(onnx_call *call, tn_node rows, tn_node grams)
{
    int64_t n = onnx_size(grams, 1), skips = n > 1 ? onnx_int(call, "max_skip_count", 0) : 0;
    tn_node counts =
        tn_fill(call->graph, TN_F32, TN_SHAPE(onnx_size(rows, 0), onnx_size(grams, 0)), 0);
    if (n < onnx_int(call, "min_gram_length", 0) || n > onnx_int(call, "max_gram_length", 0))
        return counts;
    for (int64_t skip = 0; skip <= skips && (n - 1) * (skip + 1) < onnx_size(rows, 1) &&
                           !tn_graph_status(call->graph);
         skip++)
        counts = tn_add(counts, count_grams(rows, grams, skip + 1));
    return counts;
}

/* The pool holds the 1-grams, then the 2-grams, and so on. `counts` gets a column for each. */
static tn_status count_pool(onnx_call *call, tn_node rows, tn_node *counts)
{
    tn_node pool;
    TN_TRY(onnx_vector(call, "pool_int64s", TN_I64, &pool));
    onnx_list starts = onnx_ints(call, "ngram_counts");
    tn_node *parts = onnx_pool_alloc(call->pool, (uint64_t)starts.count, sizeof(tn_node));
    TRY_ALLOC(parts);
    for (int64_t n = 1; n <= starts.count; n++) {
        int64_t start = starts.items[n - 1],
                end = n < starts.count ? starts.items[n] : onnx_count(pool);
        REQUIRE(start >= 0 && end >= start, "'ngram_counts' does not rise");
        tn_node grams = tn_slice(pool, 0, start, end - start, 1);
        parts[n - 1] =
            count_with_skips(call, rows, tn_reshape(grams, TN_SHAPE((end - start) / n, n)));
    }
    *counts = tn_concat(parts, (size_t)starts.count, 1);
    return TN_OK;
}

static tn_status vectorize_grams(onnx_call *call)
{
    enum { TF, IDF };
    int mode;
    TN_TRY(onnx_choice(call, "mode", (const char *[]){"TF", "IDF", "TFIDF", NULL}, &mode));
    tn_node x = tn_cast(call->inputs[0], TN_I64), counts, weights, places;
    tn_node rows = onnx_rank(x) < 2 ? onnx_along(x, 1, 2) : x;
    REQUIRE(onnx_rank(rows) == 2, "the input must be a list, or a matrix of them");
    TN_TRY(count_pool(call, rows, &counts));
    counts = mode == IDF ? tn_clamp(counts, 0, 1) : counts;
    if (mode != TF && onnx_attribute(call, "weights")) {
        TN_TRY(onnx_vector(call, "weights", TN_F32, &weights));
        counts = tn_multiply(counts, weights);
    }
    TN_TRY(onnx_vector(call, "ngram_indexes", TN_I64, &places));
    onnx_list listed = onnx_ints(call, "ngram_indexes");
    int64_t last = -1;
    for (int64_t i = 0; i < listed.count; i++)
        last = listed.items[i] > last && listed.items[i] < INT32_MAX ? listed.items[i] : last;
    tn_node y = tn_fill(call->graph, TN_F32, TN_SHAPE(onnx_size(rows, 0), last + 1), 0);
    y = tn_scatter_add(y, places, counts, 1);
    return onnx_yield(call, onnx_rank(x) < 2 ? onnx_remove_axis(y, 0) : y);
}

const onnx_op onnx_feature_ops[] = {
    {"ArrayFeatureExtractor", 1, 2, 2, extract_features, .domain = ONNX_ML},
    {"Binarizer", 1, 1, 1, binarize, .domain = ONNX_ML},
    {"LabelEncoder", 1, 1, 1, encode_labels, .domain = ONNX_ML},
    {"Scaler", 1, 1, 1, scale, .domain = ONNX_ML},
    {"TfIdfVectorizer", 1, 1, 1, .build = vectorize_grams},
    {0},
};
