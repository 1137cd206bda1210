/* Runs a chain of cheap f32 instructions with the running value in registers, so that only the
 * values needed elsewhere go to memory. Each link rounds as its own instruction would. */
#pragma once

#include "fold.h"

enum { CHAIN_VECTORS = VECTOR_REGISTERS / 2 };

INLINE vector square_root(vector value)
{
#if defined(__AVX512F__)
    return _mm512_sqrt_ps(value);
#elif defined(__AVX2__)
    return _mm256_sqrt_ps(value);
#elif defined(__SSE2__)
    return __builtin_ia32_sqrtps(value);
#else
    return vsqrtq_f32(value);
#endif
}

INLINE vector compute_link(const tn_code code, vector a, vector b, vector c)
{
    switch (code) {
    case TN_CODE_ADD:
        return a + b;
    case TN_CODE_SUBTRACT:
        return a - b;
    case TN_CODE_MULTIPLY:
        return a * b;
    case TN_CODE_DIVIDE:
        return a / b;
#if defined(__AVX512F__)
    case TN_CODE_MIN:
        return _mm512_mask_min_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
    case TN_CODE_MAX:
        return _mm512_mask_max_ps(a, _mm512_cmp_ps_mask(a, a, _CMP_ORD_Q), a, b);
#elif defined(__AVX2__)
    case TN_CODE_MIN:
        return choose(is_nan(a), a, _mm256_min_ps(a, b));
    case TN_CODE_MAX:
        return choose(is_nan(a), a, _mm256_max_ps(a, b));
#else
    case TN_CODE_MIN:
        return choose(is_nan(a), a, choose(a < b, a, b));
    case TN_CODE_MAX:
        return choose(is_nan(a), a, choose(a > b, a, b));
#endif

    case TN_CODE_LESS:
        return (vector)((a < b) & 1);
    case TN_CODE_LESS_EQUAL:
        return (vector)((a <= b) & 1);
    case TN_CODE_SQRT:
        return square_root(a);
    case TN_CODE_WHERE:
        return choose((lane_mask)a != 0, b, c);
    default:
        return a;
    }
}

/* The arguments with a bit in `from_memory` are loaded from `addresses`, with `strides` elements
 * between vectors. The others are the running value. */
INLINE void apply_link(const tn_code code, const int from_memory, const scalar *const *addresses,
                       const int64_t *strides, vector *running, const int vectors)
{
    UNROLLED
    for (int i = 0; i < vectors; i++) {
        vector arguments[3];
        UNROLLED
        for (int k = 0; k < 3; k++)
            arguments[k] = from_memory >> k & 1 ? load(addresses[k] + i * strides[k]) : running[i];
        running[i] = compute_link(code, arguments[0], arguments[1], arguments[2]);
    }
}

/* `held` has a bit for each argument that is the running value. */
INLINE void run_link(const tn_code code, const int held, const chain_link *link,
                     const block_value *values, int64_t first, vector *running, const int vectors)
{
    static const int64_t uniform[3] = {0}, varying[3] = {LANES, LANES, LANES};
    const scalar *addresses[3] = {0};
    int64_t strides[3] = {0};
    const int from_memory = ((1 << (code == TN_CODE_LOAD ? 1 : tn_code_arity(code))) - 1) & ~held;
    UNROLLED
    for (int k = 0; k < 3; k++) {
        if (from_memory >> k & 1) {
            const block_value *value = &values[link->arguments[k]];
            addresses[k] = (const scalar *)value->data + (value->step ? first : 0);
            strides[k] = value->step ? LANES : 0;
        }
    }
    /* Constant strides halve the instructions of the common links. */
    if (code == TN_CODE_WHERE || !from_memory || vectors < CHAIN_VECTORS)
        apply_link(code, from_memory, addresses, strides, running, vectors);
    else if (strides[0] | strides[1])
        apply_link(code, from_memory, addresses, varying, running, vectors);
    else
        apply_link(code, from_memory, addresses, uniform, running, vectors);
}

/* Hides a product from the compiler, which would fuse it with an addition and round only once. */
INLINE vector rounded(vector product)
{
#ifdef __x86_64__
    __asm__("" : "+v"(product));
#else
    __asm__("" : "+w"(product));
#endif
    return product;
}

INLINE void add_product(const chain_link *link, const block_value *values, int64_t first,
                        vector *running, const int vectors)
{
    const block_value *a = &values[link->arguments[0]], *b = &values[link->arguments[1]];
    if (a->step && b->step) {
        const scalar *left = (const scalar *)a->data + first,
                     *right = (const scalar *)b->data + first;
        UNROLLED
        for (int i = 0; i < vectors; i++)
            running[i] += rounded(load(left + i * LANES) * load(right + i * LANES));
        return;
    }
    /* A product of two uniform values is computed outside of any chain. */
    const vector factor = load((a->step ? b : a)->data);
    const scalar *varying = (const scalar *)(a->step ? a : b)->data + first;
    UNROLLED
    for (int i = 0; i < vectors; i++)
        running[i] += rounded(factor * load(varying + i * LANES));
}

#define LINK_CASE(code, held)                                                                      \
    case LINK_FORM(TN_CODE_##code, held):                                                          \
        run_link(TN_CODE_##code, held, link, values, first, running, vectors);                     \
        break
#define LINK_CASES(code)                                                                           \
    LINK_CASE(code, 1);                                                                            \
    LINK_CASE(code, 2)

INLINE void run_links(const chain_link *link, const block_value *values, int64_t first,
                      const int vectors)
{
    vector running[CHAIN_VECTORS];
    UNROLLED
    for (int i = 0; i < vectors; i++)
        running[i] = (vector){0};
    for (;; link++) {
        for (int64_t quarter = link->first_quarter; quarter < link->end_quarter; quarter++) {
            const block_value *value = &values[link->prefetched];
            const scalar *upcoming = (const scalar *)((const char *)value->data + value->ahead);
            UNROLLED
            for (int i = 0; i < vectors * LANES / 4; i += GROUP)
                __builtin_prefetch(upcoming + first + quarter * (vectors * LANES / 4) + i);
        }
        switch (link->form) {
            LINK_CASE(LOAD, 0);
            LINK_CASES(ADD);
            LINK_CASES(SUBTRACT);
            LINK_CASES(MULTIPLY);
            LINK_CASE(MULTIPLY, 3);
            LINK_CASES(DIVIDE);
            LINK_CASES(MIN);
            LINK_CASES(MAX);
            LINK_CASES(LESS);
            LINK_CASES(LESS_EQUAL);
            LINK_CASE(SQRT, 1);
            LINK_CASES(WHERE);
            LINK_CASE(WHERE, 4);
        case LINK_FORM(TN_CODE_MULTIPLY, 0):
            add_product(link, values, first, running, vectors);
            break;
        case LINK_FORM(TN_CODE_STORE, 1): {
            scalar *target = (scalar *)values[link->arguments[0]].data + first;
            UNROLLED
            for (int i = 0; i < vectors; i++)
                store(target + i * LANES, running[i]);
            break;
        }
        default:
            return;
        }
    }
}

static void run_chain(const chain_link *links, const block_value *values, int64_t count)
{
    int64_t first = 0;
    for (; first + CHAIN_VECTORS * LANES <= count; first += CHAIN_VECTORS * LANES)
        run_links(links, values, first, CHAIN_VECTORS);
    for (; first + 4 * GROUP <= count && CHAIN_VECTORS * LANES > 4 * GROUP; first += 4 * GROUP)
        run_links(links, values, first, 4 * GROUP / LANES);
    for (; first < count; first += GROUP)
        run_links(links, values, first, GROUP / LANES);
}
