/* The table of one instruction set, and the instructions that work on the bits of 32-bit lanes. */
#include <stdint.h>

typedef uint32_t scalar;
#define SCALAR_BYTES 4
#define SCALAR_IS_FLOAT 0

#include "instruction.h"
#include "transfer.h"

#define ROUND_TRIP(name, type)                                                                     \
    static void round_trip_##name(const tn_instruction *instruction, const block_value *values,    \
                                  void *target, int64_t count)                                     \
    {                                                                                              \
        const scalar *a = values[instruction->a].data;                                             \
        for (int64_t i = 0; i < count; i += LANES)                                                 \
            store((scalar *)target + i, widen_lanes(type, narrow_lanes(type, load(a + i))));       \
    }

ROUND_TRIP(f16, TN_F16)
ROUND_TRIP(bf16, TN_BF16)
ROUND_TRIP(i16, TN_I16)
ROUND_TRIP(i8, TN_I8)
ROUND_TRIP(u8, TN_U8)

UNARY(logical_not, scalar, scalar, a ^ 1)

enum { PHILOX_WORDS = 4 };

typedef struct philox_block {
    uint32_t word0, word1, word2, word3;
} philox_block;

/* Philox4x32-10, of Salmon, Moraes, Dror and Shaw. */
INLINE philox_block philox(uint32_t counter, uint32_t stream, uint32_t key_low, uint32_t key_high)
{
    uint32_t word0 = counter, word1 = stream, word2 = 0, word3 = 0;
    UNROLLED
    for (int round = 0; round < 10; round++) {
        uint64_t low = (uint64_t)word0 * 0xD2511F53U, high = (uint64_t)word2 * 0xCD9E8D57U;
        word0 = (uint32_t)(high >> 32) ^ word1 ^ key_low;
        word1 = (uint32_t)high;
        word2 = (uint32_t)(low >> 32) ^ word3 ^ key_high;
        word3 = (uint32_t)low;
        key_low += 0x9E3779B9U;
        key_high += 0xBB67AE85U;
    }
    return (philox_block){word0, word1, word2, word3};
}

INLINE uint32_t philox_word(uint32_t position, uint32_t stream, uint32_t key_low, uint32_t key_high)
{
    philox_block block = philox(position / PHILOX_WORDS, stream, key_low, key_high);
    uint32_t even = position & 2 ? block.word2 : block.word0;
    return position & 1 ? (position & 2 ? block.word3 : block.word1) : even;
}

/* Whether the positions run through whole blocks, none of whose words is then wasted. */
static bool fills_blocks(const scalar *position, int64_t count)
{
    uint32_t first = position[0], strays = first % PHILOX_WORDS;
#pragma omp simd reduction(| : strays)
    for (uint32_t i = 0; i < (uint32_t)count; i++)
        strays |= (uint32_t)position[i] ^ (first + i);
    return !strays && first <= INT32_MAX;
}

static void random_blocks(uint32_t first, uint32_t stream, uint32_t key_low, uint32_t key_high,
                          scalar *result, int64_t blocks)
{
    for (int64_t i = 0; i < blocks; i++) {
        philox_block block = philox(first + (uint32_t)i, stream, key_low, key_high);
        result[PHILOX_WORDS * i] = block.word0;
        result[PHILOX_WORDS * i + 1] = block.word1;
        result[PHILOX_WORDS * i + 2] = block.word2;
        result[PHILOX_WORDS * i + 3] = block.word3;
    }
}

static void random_bits(const tn_instruction *instruction, const block_value *values, void *target,
                        int64_t count)
{
    block_value a = values[instruction->a], b = values[instruction->b], c = values[instruction->c];
    const scalar *position = a.data, *stream = b.data, *key = c.data;
    const uint32_t key_high = (uint32_t)instruction->immediate.integer;
    if (a.step && !b.step && !c.step && fills_blocks(position, count)) {
        random_blocks((uint32_t)*position / PHILOX_WORDS, *stream, *key, key_high, target,
                      (count + PHILOX_WORDS - 1) / PHILOX_WORDS);
        return;
    }
    for (scalar *result = target; count > 0; count -= GROUP, result += GROUP) {
        VECTORIZED
        for (int i = 0; i < GROUP; i++)
            result[i] = philox_word(position[i], stream[i], key[i], key_high);
        position += a.step;
        stream += b.step;
        key += c.step;
    }
}

enum { LISTS_AHEAD = 16 };

/* The number of the first lane that is set, or LANES. */
INLINE int lanes_before_first(lane_mask mask)
{
#if defined(__AVX512F__)
    uint32_t bits = _mm512_movepi32_mask((__m512i)mask);
#elif defined(__AVX2__)
    uint32_t bits = _mm256_movemask_ps((__m256)mask);
#elif __ARM_FEATURE_SVE_BITS
    const svbool_t all = svptrue_b32();
    uint32_t bits = 1U << svcntp_b32(all, svbrkb_z(all, svcmpne(all, TO_SVE(mask), 0)));
#else
    uint32_t bits = (mask[0] & 1) | (mask[1] & 2) | (mask[2] & 4) | (mask[3] & 8);
#endif
    return __builtin_ctz(bits | 1U << LANES);
}

/* Counts the indices that are valid up to the first that is not. */
INLINE int64_t copy_valid(const int32_t *indices, int64_t slots, uint32_t bound, int64_t *rows)
{
    int64_t done = 0;
    for (; done + LANES <= slots; done += LANES) {
        VECTORIZED
        for (int i = 0; i < LANES; i++)
            rows[done + i] = indices[done + i];
        int valid = lanes_before_first(load((const scalar *)indices + done) >= bound);
        if (valid < LANES)
            return done + valid;
    }
    for (; done < slots && (uint32_t)indices[done] < bound; done++)
        rows[done] = indices[done];
    return done;
}

static bool copy_lists(tile indices, int64_t count, int64_t slots, int64_t limit, int64_t *rows,
                       int64_t *ends)
{
    const uint32_t bound = (uint32_t)smaller(limit, INT32_MAX);
    for (int64_t list = 0, end = 0; list < count; list++) {
        const int32_t *own = (const int32_t *)row_of(indices, list);
        for (int64_t slot = 0; slot < slots; slot += GROUP)
            __builtin_prefetch(own + LISTS_AHEAD * indices.pitch + slot, 0, 2);
        int64_t valid = copy_valid(own, slots, bound, rows + end);
        if (valid < slots && own[valid] != -1)
            return false;
        ends[list] = end += valid;
    }
    return true;
}

#define STORED_TYPE(type, value, name)                                                             \
    .typed[type] = &PER_ISA(value), .widen[type] = read_##name, .narrow[type] = write_##name

const cpu_routines PER_ISA(routines) = {
    STORED_TYPE(TN_F32, f32, 32_bits),
    STORED_TYPE(TN_F16, f32, f16),
    STORED_TYPE(TN_BF16, f32, bf16),
    STORED_TYPE(TN_F64, f64, 64_bits),
    STORED_TYPE(TN_I64, i64, 64_bits),
    STORED_TYPE(TN_I32, i32, 32_bits),
    STORED_TYPE(TN_I16, i32, i16),
    STORED_TYPE(TN_I8, i32, i8),
    STORED_TYPE(TN_U8, i32, u8),
    STORED_TYPE(TN_BOOL, i32, boolean),
    .round_trip[TN_F16] = round_trip_f16,
    .round_trip[TN_BF16] = round_trip_bf16,
    .round_trip[TN_I16] = round_trip_i16,
    .round_trip[TN_I8] = round_trip_i8,
    .round_trip[TN_U8] = round_trip_u8,
    .logical_not = logical_not,
    .random = random_bits,
    .copy_lists = copy_lists,
    .write_past_cache = write_past_cache,
};
