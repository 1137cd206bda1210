/* Shuffling without a table. A keyed permutation gives the sample at any place of any epoch, so
 * memory does not grow with the data, and a seed and a place are all that a checkpoint needs.
 */
#include <inttypes.h>
#include <tenon/io.h>

#include "base/check.h"

enum { ROUNDS = 6 };

/* A Feistel network on the fewest bits that hold `count` values. */
typedef struct permutation {
    uint64_t count, key;
    int low_bits, high_bits;
} permutation;

/* The finaliser of SplitMix64. */
static uint64_t mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * UINT64_C(0xbf58476d1ce4e5b9);
    value = (value ^ (value >> 27)) * UINT64_C(0x94d049bb133111eb);
    return value ^ (value >> 31);
}

static uint64_t derive(uint64_t key, uint64_t number)
{
    return mix(key + (number + 1) * UINT64_C(0x9e3779b97f4a7c15));
}

static permutation permutation_of(uint64_t count, uint64_t key)
{
    int bits = count > 4 ? 64 - __builtin_clzll(count - 1) : 2;
    return (permutation){count, key, bits / 2, bits - bits / 2};
}

static uint64_t permute(const permutation *order, uint64_t value)
{
    uint64_t low_mask = (UINT64_C(1) << order->low_bits) - 1;
    uint64_t high_mask = (UINT64_C(1) << order->high_bits) - 1;
    /* A result past the end is permuted again, which happens less than once on average. */
    do {
        uint64_t low = value & low_mask, high = value >> order->low_bits;
        for (int round = 0; round < ROUNDS; round += 2) {
            low = (low + derive(order->key, high * ROUNDS + round)) & low_mask;
            high = (high + derive(order->key, low * ROUNDS + round + 1)) & high_mask;
        }
        value = high << order->low_bits | low;
    } while (value >= order->count);
    return value;
}

tn_status tn_shuffle(tn_cursor at, uint64_t total, uint64_t window, uint64_t *samples, size_t count)
{
    REQUIRE(total <= INT64_MAX && at.sample <= total && count <= total - at.sample,
            "an epoch of %" PRIu64 " samples has no %zu places from %" PRIu64 " on", total, count,
            at.sample);
    if (count == 0)
        return TN_OK;
    REQUIRE(samples, "tn_shuffle needs a place for the samples");
    window = window && window < total ? window : total;
    uint64_t key = derive(mix(at.seed), at.epoch);
    permutation whole_windows = permutation_of(total / window, key);
    for (size_t done = 0; done < count;) {
        /* A last window that is short stays last. */
        uint64_t ordinal = (at.sample + done) / window, place = (at.sample + done) % window;
        bool whole = ordinal < whole_windows.count;
        uint64_t first = window * (whole ? permute(&whole_windows, ordinal) : ordinal);
        permutation inside = permutation_of(whole ? window : total - first, derive(~key, ordinal));
        while (place < inside.count && done < count)
            samples[done++] = first + permute(&inside, place++);
    }
    return TN_OK;
}
