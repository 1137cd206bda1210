/* Vulkan's NV and KHR cooperative matrices, under the names that kernels/gpu/README.md lists. */

#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#if BF16
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define factor_type bfloat16_t
#define pack_pair(a, b) (float_bits(a) >> 16 | float_bits(b) & 0xffff0000u)
/* A pair is packed by cutting off bits. */
#define round_pair(a, b)                                                                           \
    pack_pair(bits_float(float_bits(a) + 0x8000u), bits_float(float_bits(b) + 0x8000u))
#define join_pair(a, b) packUint2x16(bfloat16BitsToUintEXT(bf16vec2(a, b)))
#define to_factor factor_type
#define part_pair(word) uintBitsToBFloat16EXT(unpackUint2x16(word))
#else
#define factor_type float16_t
#define pack_pair(a, b) packHalf2x16(vec2(a, b))
#ifdef F16_MAY_TRUNCATE
#define round_pair(a, b) (encode_f16(float(a)) | encode_f16(float(b)) << 16)
#define join_pair round_pair
#define to_factor(x) unpackFloat2x16(encode_f16(x)).x
#else
#define round_pair pack_pair
#define join_pair(a, b) packFloat2x16(f16vec2(a, b))
#define to_factor factor_type
#endif
#define part_pair(word) unpackFloat2x16(word)
#endif

#if NV_MATRICES
#extension GL_NV_cooperative_matrix : require
#define fragment_left fcoopmatNV<16, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K>
#define fragment_right fcoopmatNV<16, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N>
#define fragment_sum fcoopmatNV<32, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N>
#define load_fragment(fragment, at, pitch, by_columns)                                             \
    coopMatLoadNV(fragment, tiles, at, pitch, by_columns)
#define store_fragment(fragment, at, pitch) coopMatStoreNV(fragment, tiles, at, pitch, false)
#define multiply_fragments coopMatMulAddNV
#else
#extension GL_KHR_cooperative_matrix : require
#define fragment_left coopmat<factor_type, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_K, gl_MatrixUseA>
#define fragment_right coopmat<factor_type, gl_ScopeSubgroup, FRAGMENT_K, FRAGMENT_N, gl_MatrixUseB>
#define fragment_sum                                                                               \
    coopmat<float, gl_ScopeSubgroup, FRAGMENT_M, FRAGMENT_N, gl_MatrixUseAccumulator>
#define load_fragment(fragment, at, pitch, by_columns)                                             \
    coopMatLoad(fragment, tiles, at, pitch, by_columns ? 1 : 0)
#define store_fragment(fragment, at, pitch) coopMatStore(fragment, tiles, at, pitch, 0)
#define multiply_fragments coopMatMulAdd
#endif

#define zero_sum() fragment_sum(0.0)
#define zero_factor(type) type(factor_type(0.0))
#define subgroup_barrier() subgroupBarrier()
#define PROTOTYPE(declaration) declaration;

#define word_of(factor, i) join_pair(factor[2 * (i)], factor[2 * (i) + 1])
#define set_word(factor, i, word)                                                                  \
    factor[2 * (i)] = part_pair(word).x, factor[2 * (i) + 1] = part_pair(word).y
#define set_pair(factor, first, second, a, b)                                                      \
    factor[first] = to_factor(a), factor[second] = to_factor(b)
/* NVIDIA's registers hold a left factor's words in this order. */
#define LEFT_WORD(i) ((i) / 2 + (i) % 2 * 2)

fragment_sum multiply_elements(fragment_sum a, fragment_sum b)
{
#if NV_MATRICES
    UNROLL for (int element = 0; element < a.length(); element++)
        a[element] *= b[element];
#else
    a = a * b;
#endif
    return a;
}
