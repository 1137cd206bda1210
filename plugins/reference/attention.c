/* Attention and its gradient, a query at a time. */
#include "reference.h"

#include <math.h>

enum { Q, K, V, MASK, LENGTH, GIVEN_MAXIMUM, GIVEN_SUM, DY, DOT };
enum { Y, MAXIMUM, SUM };

typedef struct query {
    int64_t batch, head, token;
    int64_t key_head, keys; /* the keys within the length */
} query;

/* Queries are numbered as their statistics are. */
static query query_at(const problem *p, int64_t number)
{
    const int64_t *q = p->in[Q].shape, *k = p->in[K].shape;
    query at = {number / q[1] / q[2], number / q[1] % q[2], number % q[1], 0, k[1]};
    at.key_head = at.head / (q[2] / k[2]);
    if (p->in[LENGTH].at && p->in[LENGTH].at[at.batch].integer < at.keys)
        at.keys = p->in[LENGTH].at[at.batch].integer;
    at.keys = at.keys < 0 ? 0 : at.keys;
    return at;
}

static value *vector_at(const array *x, int64_t batch, int64_t token, int64_t head)
{
    return &x->at[((batch * x->shape[1] + token) * x->shape[2] + head) * x->shape[3]];
}

static value *of_query(const array *x, query at)
{
    return vector_at(x, at.batch, at.token, at.head);
}

static value *of_key(const array *x, query at, int64_t key)
{
    return vector_at(x, at.batch, key, at.key_head);
}

static double dot_product(const value *a, const value *b, int64_t count)
{
    double sum = 0;
    for (int64_t i = 0; i < count; i++)
        sum += a[i].real * b[i].real;
    return sum;
}

static void add_scaled(value *sums, double factor, const value *x, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        sums[i].real += factor * x[i].real;
}

static double score(const problem *p, query at, int64_t key)
{
    const tn_attention_settings *settings = p->op->attention;
    int64_t ahead = key - at.token;
    if (settings->flags & TN_ATTENTION_ALIGN_END)
        ahead -= at.keys - p->in[Q].shape[1];
    if ((settings->flags & TN_ATTENTION_CAUSAL && ahead > 0) ||
        (settings->window && (ahead >= settings->window || -ahead >= settings->window)))
        return -INFINITY;
    double s = settings->scale *
               dot_product(of_query(&p->in[Q], at), of_key(&p->in[K], at, key), p->in[Q].shape[3]);
    const array *mask = &p->in[MASK];
    if (!mask->at)
        return s;
    const int64_t *size = mask->shape;
    value entry =
        vector_at(mask, at.batch % size[0], at.head % size[1], at.token % size[2])[key % size[3]];
    return mask->type != TN_BOOL ? s + entry.real : entry.integer ? s : -INFINITY;
}

static double weight(double s, double maximum)
{
    return s == -INFINITY ? 0 : exp(s - maximum);
}

static void solve_attention(problem *p)
{
    int64_t width = p->in[V].shape[3];
    for (int64_t number = 0; number < p->out[Y].count / width; number++) {
        query at = query_at(p, number);
        value *y = of_query(&p->out[Y], at);
        double maximum = -INFINITY, sum = 0;
        for (int64_t key = 0; key < at.keys; key++)
            maximum = fmax(maximum, score(p, at, key));
        for (int64_t key = 0; key < at.keys; key++) {
            double share = weight(score(p, at, key), maximum);
            sum += share;
            if (share != 0)
                add_scaled(y, share, of_key(&p->in[V], at, key), width);
        }
        if (sum != 0 || p->op->attention->flags & TN_ATTENTION_NAN_IF_EMPTY)
            for (int64_t i = 0; i < width; i++)
                y[i].real /= sum;
        if (p->out[MAXIMUM].at)
            p->out[MAXIMUM].at[number].real = maximum;
        if (p->out[SUM].at)
            p->out[SUM].at[number].real = sum;
    }
}

static void solve_attention_backprop(problem *p)
{
    int64_t depth = p->in[Q].shape[3], width = p->in[V].shape[3];
    for (int64_t number = 0; number < p->in[DOT].count; number++) {
        query at = query_at(p, number);
        const value *dy = of_query(&p->in[DY], at);
        double sum = p->in[GIVEN_SUM].at[number].real;
        for (int64_t key = 0; key < at.keys && sum != 0; key++) {
            double share = weight(score(p, at, key), p->in[GIVEN_MAXIMUM].at[number].real) / sum;
            if (share == 0)
                continue;
            double dp = dot_product(dy, of_key(&p->in[V], at, key), width);
            double ds = p->op->attention->scale * share * (dp - p->in[DOT].at[number].real);
            add_scaled(of_query(&p->out[Q], at), ds, of_key(&p->in[K], at, key), depth);
            add_scaled(of_key(&p->out[K], at, key), ds, of_query(&p->in[Q], at), depth);
            add_scaled(of_key(&p->out[V], at, key), share, dy, width);
        }
    }
}

const solver attention_solver = {solve_attention, 5, 3, false};
const solver attention_backprop_solver = {solve_attention_backprop, 9, 3, false};
