/* The kernel language in GLSL. kernels/gpu/README.md lists what it must define. */

#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#if HAS_8BIT_STORAGE
#extension GL_EXT_shader_8bit_storage : require
#endif
#if HAS_16BIT_STORAGE
#extension GL_EXT_shader_16bit_storage : require
#endif
#if HAS_I64
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#endif
#if HAS_I64_ATOMICS
#extension GL_EXT_shader_atomic_int64 : require
#endif
#if HAS_F32_ATOMIC_ADD
#extension GL_EXT_shader_atomic_float : require
#endif
#if SUBGROUP_SIZE
#extension GL_KHR_shader_subgroup_shuffle : require
#endif
#if KEEPS_SPECIALS
/* SignedZeroInfNanPreserve for 32 bits: the capability, then the mode. */
#extension GL_EXT_spirv_intrinsics : require
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);
#endif

#define FUNCTION
#define CONTEXT const int context
#define PASS 0
#define STRUCT(name) struct name
#define INOUT(type) inout type
#define DEREF(name) name
#define REF(variable) variable
#define ARRAY(type, name, count) inout type name[count]
#define UNROLL [[unroll]]
#define NO_UNROLL [[dont_unroll]]
/* Keeps a compiler from rewriting arithmetic in ways that lose NaN, such as x * 0 = 0. */
#define EXACT precise

#define float4 vec4
#define int4 ivec4
#define uint2 uvec2
#define uint4 uvec4
#define double4 dvec4
#define long4 i64vec4
#define CAST(type, x) type(x)
#define MAKE(type) type
#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define OWN_MATHS

#define group_x() gl_WorkGroupID.x
#define group_y() gl_WorkGroupID.y
#define group_z() gl_WorkGroupID.z
#define thread_index() gl_LocalInvocationID.x
#define group_barrier() barrier()
#define SHARED_LANE(type, array, index, lane) array[index][lane]

#define subgroup_xor subgroupShuffleXor
#define subgroup_lane() gl_SubgroupInvocationID
#define subgroup_index() gl_SubgroupID

/* A buffer is its device address. READ is for memory that the dispatch does not write. */
#define MEMORY uvec2
#define DECLARE_MEMORY(type, bytes)                                                                \
    layout(buffer_reference, std430, buffer_reference_align = bytes) buffer writable_##type        \
    {                                                                                              \
        type values[];                                                                             \
    };                                                                                             \
    layout(buffer_reference, std430, buffer_reference_align = bytes) restrict readonly buffer      \
        readable_##type                                                                            \
    {                                                                                              \
        type values[];                                                                             \
    }
#define READ(type, memory, index) PASTE(readable_, type)(memory).values[index]
#define READ_BACK(type, memory, index) PASTE(writable_, type)(memory).values[index]
#define WRITE(type, memory, index, content) READ_BACK(type, memory, index) = content

DECLARE_MEMORY(float, 4);
DECLARE_MEMORY(int, 4);
DECLARE_MEMORY(uint, 4);
DECLARE_MEMORY(uvec2, 8);
DECLARE_MEMORY(vec4, 16);
DECLARE_MEMORY(ivec4, 16);
DECLARE_MEMORY(uvec4, 16);
#if HAS_8BIT_STORAGE
DECLARE_MEMORY(uint8_t, 1);
#endif
#if HAS_16BIT_STORAGE
DECLARE_MEMORY(uint16_t, 2);
#endif
#if HAS_I64
DECLARE_MEMORY(int64_t, 8);
#endif
#if HAS_F64
DECLARE_MEMORY(double, 8);
#define join_double(high, low) packDouble2x32(uvec2(low, high))
#define is_nan_double isnan
#define abs_double abs
#endif

#define compare_and_swap(memory, index, expected, wanted)                                          \
    atomicCompSwap(writable_uint(memory).values[index], expected, wanted)
#define atomic_add_i32(memory, index, addend) atomicAdd(writable_int(memory).values[index], addend)
#define atomic_add_f32(memory, index, addend)                                                      \
    atomicAdd(writable_float(memory).values[index], addend)
#define atomic_add_i64(memory, index, addend)                                                      \
    atomicAdd(writable_int64_t(memory).values[index], addend)
#define compare_and_swap_64(memory, index, expected, wanted)                                       \
    atomicCompSwap(writable_int64_t(memory).values[index], expected, wanted)
#define double_bits doubleBitsToInt64
#define bits_double int64BitsToDouble

#define decode_f16 unpack_f16
float unpack_f16(uint bits)
{
    return unpackHalf2x16(bits).x;
}

#define multiply_high high_product
uint high_product(uint a, uint b)
{
    uint high, low;
    umulExtended(a, b, high, low);
    return high;
}
