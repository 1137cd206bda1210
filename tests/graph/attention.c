/* Attention against plain loops. */
#include "graph/probes.h"

enum { BATCH = 2, HEADS = 4, DEPTH = 3, WIDTH = 2 };

typedef struct attention_case {
    int64_t key_heads, queries, keys;
    tn_node mask; /* [queries, keys] */
    tn_attention_options options;
} attention_case;

/* -INFINITY for a key that the query does not see. */
static double bias_of(probe *p, const attention_case *c, int64_t batch, int64_t query, int64_t key)
{
    const tn_attention_options *options = &c->options;
    double length = options->length ? values_of(p, options->length)[batch] : INFINITY;
    length = fmin(length, (double)c->keys);
    double behind = (double)(query - key);
    behind += options->flags & TN_ATTENTION_ALIGN_END ? length - (double)c->queries : 0;
    if ((double)key >= length || (options->flags & TN_ATTENTION_CAUSAL && behind < 0) ||
        (options->window && fabs(behind) >= (double)options->window))
        return -INFINITY;
    double entry = c->mask ? values_of(p, c->mask)[query * c->keys + key] : 0;
    return c->mask && tn_node_type(c->mask) == TN_BOOL ? log(entry) : entry;
}

static void check_attention(place where, probe *p, attention_case c)
{
    tn_shape shape = TN_SHAPE(BATCH, HEADS, c.queries, WIDTH);
    tn_node q = drawn(p, TN_SHAPE(BATCH, HEADS, c.queries, DEPTH), -2, 2);
    tn_node k = drawn(p, TN_SHAPE(BATCH, c.key_heads, c.keys, DEPTH), -1, 1);
    tn_node v = drawn(p, TN_SHAPE(BATCH, c.key_heads, c.keys, WIDTH), -1, 1);
    double *expected = zeros(p, shape),
           scale = c.options.scale ? c.options.scale : pow(DEPTH, -0.5);
    for (int64_t row = 0; row < c.queries * BATCH * HEADS; row++) {
        int64_t head = row / c.queries, first = head / (HEADS / c.key_heads) * c.keys;
        double sum = 0;
        for (int64_t key = 0; key < c.keys; key++) {
            double score = bias_of(p, &c, head / HEADS, row % c.queries, key);
            for (int i = 0; i < DEPTH; i++)
                score += scale * values_of(p, q)[row * DEPTH + i] *
                         values_of(p, k)[(first + key) * DEPTH + i];
            sum += exp(score);
            for (int i = 0; i < WIDTH; i++)
                expected[row * WIDTH + i] +=
                    exp(score) * values_of(p, v)[(first + key) * WIDTH + i];
        }
        for (int i = 0; i < WIDTH && sum > 0; i++)
            expected[row * WIDTH + i] /= sum;
    }
    c.options.size = sizeof c.options;
    tn_node y = tn_attention(q, k, v, c.mask, &c.options);
    expect_at(where, p, y, shape, false, expected, (size_t)tn_shape_elements(shape));
    const tn_node inputs[] = {q, k, v, c.mask};
    check_gradient_at(where, p, y, inputs, c.mask && tn_node_type(c.mask) != TN_BOOL ? 4 : 3);
}

void attentions(probe *p)
{
    const uint32_t behind_cache = TN_ATTENTION_CAUSAL | TN_ATTENTION_ALIGN_END;
    tn_node allowed = given(p, TN_BOOL, TN_SHAPE(3, 2), 1, 0, 0, 0, 1, 1);
    tn_node lengths = vector(p, TN_I32, 2, 9);
    check_attention(HERE("plain"), p, (attention_case){HEADS, 2, .keys = 3});
    check_attention(HERE("causal, with shared keys"), p,
                    (attention_case){2, 3, 3, .options.flags = TN_ATTENTION_CAUSAL});
    check_attention(HERE("a window"), p,
                    (attention_case){1, 4, 4, .options = {.scale = -0.5, .window = 2}});
    check_attention(HERE("a row without keys"), p, (attention_case){2, 3, 2, .mask = allowed});
    check_attention(HERE("a bias"), p,
                    (attention_case){1, 2, 3, .mask = drawn(p, TN_SHAPE(2, 3), -2, 2)});
    check_attention(
        HERE("a cache"), p,
        (attention_case){1, 3, 4, .options = {.flags = behind_cache, .length = lengths}});
}

/* Exporters hide keys with the lowest float, and a row of only those attends evenly. */
void lowest_masks(probe *p)
{
    tn_node x = given(p, p->type, TN_SHAPE(2, 1), 1, 2),
            v = given(p, p->type, TN_SHAPE(2, 1), 4, 8);
    tn_node y = tn_attention(x, x, v, given(p, p->type, TN_SCALAR, -0x1.fffffep127), NULL);
    expect(p, y, TN_SHAPE(2, 1), 6, 6);
    expect(p, slope(y, v), TN_SHAPE(2, 1), 1, 1);
}

void attention_edges(probe *p)
{
    /* Without heads, and with keys that a batch of queries shares. */
    tn_node q = given(p, p->type, TN_SHAPE(2, 1), 0, 50),
            k = given(p, p->type, TN_SHAPE(2, 1), 1, 2);
    tn_node v = given(p, p->type, TN_SHAPE(2, 1), 4, 8);
    expect(p, tn_attention(q, k, v, NULL, NULL), TN_SHAPE(2, 1), 6, 8);
    expect(p, tn_attention(tn_reshape(q, TN_SHAPE(2, 1, 1, 1, 1)), k, v, NULL, NULL),
           TN_SHAPE(2, 1, 1, 1, 1), 6, 8);

    tn_attention_options options = {sizeof options, .flags = TN_ATTENTION_NAN_IF_EMPTY};
    tn_node first_only = given(p, TN_BOOL, TN_SHAPE(2, 1), 1, 0);
    expect(p, tn_attention(q, k, v, first_only, &options), TN_SHAPE(2, 1), 6, NAN);
    tn_node unwritten = given(p, p->type, TN_SHAPE(2, 1), 3, NAN);
    options.length = given(p, TN_I64, TN_SCALAR, 1);
    expect(p, tn_attention(q, unwritten, unwritten, NULL, &options), TN_SHAPE(2, 1), 3, 3);
    tn_node none = tn_slice(k, 0, 0, 0, 1);
    expect(p, tn_attention(q, none, none, NULL, NULL), TN_SHAPE(2, 1), 0, 0);

    tn_node x = drawn(p, TN_SHAPE(2, 3, 2), -1, 1);
    options = (tn_attention_options){sizeof options, .flags = TN_ATTENTION_CAUSAL};
    check_gradient(p, slope(tn_square(tn_attention(x, x, x, NULL, &options)), x), x);
}
