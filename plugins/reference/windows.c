/* Convolution, pooling and their gradients. A plane is the part of a tensor that belongs to one
 * sample and one channel. */
#include "reference.h"

#include <math.h>

enum { IN_PADDING = -1, PAST_PADDING = -2 };

typedef struct geometry {
    const tn_window *window;
    const array *x, *y;
    int64_t x_plane, y_plane, taps;
} geometry;

static geometry geometry_of(const problem *p, const array *x, const array *y)
{
    geometry g = {p->op->window, x, y, 1, 1, 1};
    for (uint32_t axis = 0; axis < g.window->rank; axis++) {
        g.x_plane *= x->shape[2 + axis];
        g.y_plane *= y->shape[2 + axis];
        g.taps *= g.window->extent[axis];
    }
    return g;
}

/* The place in a plane of x that `tap` of `output` reads, or why there is none. */
static int64_t tapped_place(const geometry *g, int64_t output, int64_t tap)
{
    const tn_window *window = g->window;
    int64_t place = 0, stride = 1;
    bool inside = true;
    for (uint32_t axis = window->rank; axis-- > 0;) {
        int64_t length = g->x->shape[2 + axis], outputs = g->y->shape[2 + axis];
        int64_t position = output % outputs * window->stride[axis] +
                           tap % window->extent[axis] * window->dilation[axis] -
                           window->pad_before[axis];
        if (position >= length + window->pad_after[axis])
            return PAST_PADDING;
        inside &= position >= 0 && position < length;
        place += position * stride;
        stride *= length;
        output /= outputs;
        tap /= window->extent[axis];
    }
    return inside ? place : IN_PADDING;
}

/* Visits every triple of x, w and y that meets at one output and tap, and adds the product of two
 * to the third. */
static void convolve_tap(tn_op_kind kind, const geometry *g, const array *w, int64_t output,
                         int64_t tap)
{
    int64_t place = tapped_place(g, output, tap);
    int64_t channels = g->x->shape[1], filters = w->shape[0], depth = w->shape[1];
    for (int64_t n = 0; place >= 0 && n < g->x->shape[0]; n++) {
        for (int64_t k = 0; k < filters; k++) {
            int64_t first_channel = k / (filters / g->window->groups) * depth;
            double *y = &g->y->at[(n * filters + k) * g->y_plane + output].real;
            for (int64_t c = 0; c < depth; c++) {
                double *x = &g->x->at[(n * channels + first_channel + c) * g->x_plane + place].real;
                double *weight = &w->at[(k * depth + c) * g->taps + tap].real;
                if (kind == TN_OP_CONV)
                    *y += *x * *weight;
                else if (kind == TN_OP_CONV_BACKPROP_INPUT)
                    *x += *y * *weight;
                else
                    *weight += *x * *y;
            }
        }
    }
}

static void solve_conv(problem *p)
{
    tn_op_kind kind = p->op->kind;
    const array *x = kind == TN_OP_CONV_BACKPROP_INPUT ? &p->out[0] : &p->in[0];
    const array *w = kind == TN_OP_CONV_BACKPROP_WEIGHTS ? &p->out[0] : &p->in[1];
    const array *y = kind == TN_OP_CONV ? &p->out[0] : &p->in[kind == TN_OP_CONV_BACKPROP_WEIGHTS];
    geometry g = geometry_of(p, x, y);
    for (int64_t output = 0; output < g.y_plane; output++)
        for (int64_t tap = 0; tap < g.taps; tap++)
            convolve_tap(kind, &g, w, output, tap);
}

/* The place of a window's first maximum; -1 if it has no element. */
static int64_t winning_place(const geometry *g, const value *plane, int64_t output)
{
    int64_t winner = -1;
    for (int64_t tap = 0; tap < g->taps; tap++) {
        int64_t place = tapped_place(g, output, tap);
        if (place >= 0 &&
            (winner < 0 || is_more_extreme(plane[place], plane[winner], g->x->type, true)))
            winner = place;
    }
    return winner;
}

static double mean_divisor(const geometry *g, tn_method method, int64_t output)
{
    int64_t count = 0;
    for (int64_t tap = 0; tap < g->taps; tap++)
        count += tapped_place(g, output, tap) >= (method == TN_METHOD_MEAN ? 0 : IN_PADDING);
    return (double)count;
}

static void solve_pool(problem *p)
{
    geometry g = geometry_of(p, &p->in[0], &p->out[0]);
    for (int64_t i = 0; i < g.y->count; i++) {
        const value *plane = &g.x->at[i / g.y_plane * g.x_plane];
        int64_t output = i % g.y_plane;
        if (p->op->method == TN_METHOD_MAX) {
            int64_t winner = winning_place(&g, plane, output);
            g.y->at[i].real = winner < 0 ? -INFINITY : plane[winner].real;
            continue;
        }
        double divisor = mean_divisor(&g, p->op->method, output);
        for (int64_t tap = 0; tap < g.taps; tap++) {
            int64_t place = tapped_place(&g, output, tap);
            if (place >= 0)
                g.y->at[i].real += plane[place].real / divisor;
        }
    }
}

static void solve_pool_backprop(problem *p)
{
    geometry g = geometry_of(p, &p->out[0], &p->in[1]);
    for (int64_t i = 0; i < g.y->count; i++) {
        int64_t start = i / g.y_plane * g.x_plane, output = i % g.y_plane;
        if (p->op->method == TN_METHOD_MAX) {
            int64_t winner = winning_place(&g, &p->in[0].at[start], output);
            if (winner >= 0)
                g.x->at[start + winner].real += g.y->at[i].real;
            continue;
        }
        double share = g.y->at[i].real / mean_divisor(&g, p->op->method, output);
        for (int64_t tap = 0; tap < g.taps; tap++) {
            int64_t place = tapped_place(&g, output, tap);
            if (place >= 0)
                g.x->at[start + place].real += share;
        }
    }
}

const solver conv_solver = {solve_conv, 2, 1, false};
const solver conv_backprop_input_solver = {solve_conv, 2, 1, false};
const solver conv_backprop_weights_solver = {solve_conv, 2, 1, false};
const solver pool_solver = {solve_pool, 1, 1, false};
const solver pool_backprop_solver = {solve_pool_backprop, 2, 1, false};
