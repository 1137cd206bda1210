/* Runs a seed's graph on the reference and on the tested devices, and compares the readings. */
#include "verdict.h"

#include "kinks.h"

#include <math.h>

enum { NOISY_RUNS = 12, STABILITY_RUNS = 48 };

/* Noise that moves a reading by this share of its size no longer does so in proportion, as when it
 * turns the argument of a sine by whole radians. It then says nothing about a smaller error. */
#define UNSTABLE_SHARE 0.25

/* As 2-norms. Values are of the order of 1, so `size` is at least that of a tensor of ones. */
typedef struct comparison {
    double size, error;
    double noise; /* the most that noise has moved the reading */
} comparison;

static record expected, actual, noisy;
static comparison comparisons[MOST_READINGS];

static double distance(const reading *a, const reading *b)
{
    double squares = 0;
    for (int64_t i = 0; i < a->count; i++) {
        double x = a->values[i], y = b ? b->values[i] : 0;
        squares += isfinite(x - y) ? (x - y) * (x - y) : INFINITY;
    }
    return sqrt(squares);
}

/* Once training has overflowed, the order of operations decides between NaN and infinity. */
static bool has_diverged(const record *r)
{
    for (const reading *each = r->readings; each < r->readings + r->count; each++)
        for (int64_t i = 0; i < each->count; i++)
            if (!(fabs(each->values[i]) < (r->accuracy < 1e-4 ? 1e10 : 1e4)))
                return true;
    return false;
}

static double allowed_error(const comparison *c)
{
    return expected.accuracy * c->size + c->noise;
}

/* Returns the index of the first reading whose error is too large, or their count if none is. */
static size_t first_wrong(void)
{
    size_t i = 0;
    while (i < expected.count && comparisons[i].error <= allowed_error(&comparisons[i]))
        i++;
    return i;
}

/* Runs the reference with one more pattern of noise, and records how far each reading moves.
 * Returns false if one moves by more than UNSTABLE_SHARE of its size. */
static bool measure_noise(const setting *unoptimised, recipe how, int run)
{
    how.noise = (run / 2 + 1) * (run % 2 ? -1 : 1);
    bool is_stable = true;
    run_graph(unoptimised, how, &noisy);
    for (size_t i = 0; i < expected.count; i++) {
        comparison *c = &comparisons[i];
        c->noise = fmax(c->noise, distance(&expected.readings[i], &noisy.readings[i]));
        is_stable &= c->noise <= UNSTABLE_SHARE * c->size;
    }
    clear_record(&noisy);
    return is_stable;
}

static verdict compare(const setting *unoptimised, recipe how, const char *title)
{
    assert_int_equal(actual.count, expected.count);
    for (size_t i = 0; i < expected.count; i++) {
        const reading *right = &expected.readings[i];
        comparisons[i] = (comparison){fmax(distance(right, NULL), sqrt((double)right->count)),
                                      distance(right, &actual.readings[i]), 0};
    }
    if (first_wrong() == expected.count)
        return WITHIN_BOUND;
    for (int run = 0; run < NOISY_RUNS; run++) {
        if (!measure_noise(unoptimised, how, run))
            return UNSTABLE;
        if (first_wrong() == expected.count)
            return WITHIN_NOISE;
    }
    const size_t wrong = first_wrong();
    const double allowed = allowed_error(&comparisons[wrong]);
    /* Training may diverge under only a few patterns of noise, so more are tried. They can show
     * that the graph is unstable, but do not raise the allowed error. */
    for (int run = NOISY_RUNS; run < STABILITY_RUNS; run++)
        if (!measure_noise(unoptimised, how, run))
            return UNSTABLE;
    print_error("%s: %s is off by %.3g, and may be by %.3g\n", title, expected.readings[wrong].name,
                comparisons[wrong].error, allowed);
    return WRONG;
}

static tn_plan_options draw_options(uint64_t seed, bool for_gpu)
{
    dice d = dice_branch((dice){seed}, 1);
    tn_plan_options options = {sizeof options,
                               .flags = chance(&d, for_gpu ? 90 : 70) ? 0 : roll(&d, 1, 3)};
    if (chance(&d, is_large(seed, for_gpu) ? 70 : 15))
        options.precision = chance(&d, 60) ? TN_PRECISION_SPLIT : TN_PRECISION_HALF;
    if (for_gpu && chance(&d, 30))
        options.flags |= TN_PLAN_VARYING_SIZES;
    return options;
}

static bool rounds_products(const setting *tested)
{
    uint64_t features = 0;
    for (size_t i = 0; i < tn_context_device_count(tested->context); i++)
        features |= tn_device_get_traits(tn_context_device(tested->context, i))->features;
    return tested->options.precision == TN_PRECISION_HALF && (features & TN_FEATURE_HALF_PRECISION);
}

verdict judge_seed(tn_context *reference, setting tested, uint64_t seed, const char *title)
{
    static kinks seen;
    const setting unoptimised = {
        reference,
        .options = {sizeof(tn_plan_options), .flags = TN_PLAN_NO_FUSION | TN_PLAN_NO_REUSE}};
    tested.options = draw_options(seed, tested.has_gpu);
    recipe how = {seed, tested.has_gpu, rounds_products(&tested), .is_guide = true, .kinks = &seen};
    memset(seen.is_avoided, 0, sizeof seen.is_avoided);
    do {
        clear_record(&expected);
        free_saved_operands(&seen);
        seen.has_found_more = false;
        run_graph(&unoptimised, how, &expected);
    } while (seen.has_found_more);
    if (has_diverged(&expected))
        return UNSTABLE;

    how.is_guide = false;
    clear_record(&actual);
    run_graph(&tested, how, &actual);
    return compare(&unoptimised, how, title);
}
