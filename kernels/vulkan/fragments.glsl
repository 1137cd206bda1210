/* One spelling for the NV and KHR cooperative matrices. A fragment is the matrix that one subgroup
 * multiplies in one instruction, and a chunk is the CHUNK 16-bit values that a thread moves at
 * once. */

#extension GL_KHR_memory_scope_semantics : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

#if BF16
#extension GL_EXT_bfloat16 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int16 : require
#define factor_type bfloat16_t
#define pack_pair(pair) (float_bits(pair.x) >> 16 | float_bits(pair.y) & 0xffff0000u)
#define join_pair(a, b) packUint2x16(bfloat16BitsToUintEXT(bf16vec2(a, b)))
#define part_pair(word) uintBitsToBFloat16EXT(unpackUint2x16(word))
#else
#define factor_type float16_t
#define pack_pair(pair) packHalf2x16(pair)
#define join_pair(a, b) packFloat2x16(f16vec2(a, b))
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

#if CHUNK == 8
#define chunk uvec4
#define staged_chunk uvec4
#define shared_quad(at) uintBitsToFloat(tiles[at])
#else
#define chunk uvec2
#define staged_chunk vec4
#define shared_quad(at) uintBitsToFloat(uvec4(tiles[at], tiles[(at) + 1u]))
#endif

uvec2 pack_quad(vec4 quad)
{
    return uvec2(pack_pair(quad.xy), pack_pair(quad.zw));
}

/* For values that are not of the factors' type yet. A bf16 pair is packed by cutting off bits. */
uvec2 round_quad(vec4 quad)
{
    return pack_quad(BF16 != 0 ? uintBitsToFloat(floatBitsToUint(quad) + 0x8000u) : quad);
}

/* For exponents from -126 to 127. */
float power_of_two(int exponent)
{
    return bits_float(uint(exponent + 127) << 23);
}
