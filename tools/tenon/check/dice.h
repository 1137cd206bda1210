/* Seeded random choices that come out the same on every machine.
 *
 * C does not order the arguments of a call or the operands of most operators, so no expression may
 * roll twice unless `?:`, `&&` or `||` lies between.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef struct dice {
    uint64_t state;
} dice;

/* SplitMix64. */
static inline uint64_t roll_bits(dice *d)
{
    uint64_t bits = d->state += UINT64_C(0x9e3779b97f4a7c15);
    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* Unrelated dice for each `branch`; `d` is left as it is. */
static inline dice dice_branch(dice d, uint64_t branch)
{
    dice mixed = {roll_bits(&d) + branch};
    return (dice){roll_bits(&mixed)};
}

/* From `low` to `high`, both included. */
static inline int64_t roll(dice *d, int64_t low, int64_t high)
{
    uint64_t count = (uint64_t)(high - low + 1), bits = roll_bits(d);
    return low + (int64_t)(count ? bits % count : bits);
}

/* In [0, 1). */
static inline double roll_real(dice *d)
{
    return (double)(roll_bits(d) >> 11) * 0x1p-53;
}

static inline bool chance(dice *d, int percent)
{
    return roll(d, 0, 99) < percent;
}

/* One element of an array, or one of the integers listed. */
#define PICK_FROM(d, array)                                                                        \
    ((array)[roll(d, 0, (int64_t)(sizeof(array) / sizeof(__typeof__((array)[0]))) - 1)])
#define PICK(d, ...) PICK_FROM(d, ((const int64_t[]){__VA_ARGS__}))
