/* Instructions in place of the kit's arithmetic: each rounds two floats to nearest even. */

#if __CUDA_ARCH__ >= 800
#define DEFINE_PAIR(format)                                                                        \
    FUNCTION uint pair_of_encode_##format(float low, float high)                                   \
    {                                                                                              \
        uint word;                                                                                 \
        asm("cvt.rn." #format "x2.f32 %0, %1, %2;" : "=r"(word) : "f"(high), "f"(low));            \
        return word;                                                                               \
    }
DEFINE_PAIR(f16)
DEFINE_PAIR(bf16)
#define pair_of_encode_i16(low, high) (encode_i16(low) | encode_i16(high) << 16)

#define encode_f16(x) pair_of_encode_f16(x, 0.0f)
#define encode_bf16(x) pair_of_encode_bf16(x, 0.0f)
#undef ENCODE4_16
#define ENCODE4_16(encode, v) uint2(pair_of_##encode(v.x, v.y), pair_of_##encode(v.z, v.w))
#endif
