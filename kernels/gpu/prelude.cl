/* The kernel language in OpenCL C. README.md lists what it offers. */

#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if HAS_I64_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

#define FUNCTION static inline __attribute__((always_inline))
#define STRUCT(name)                                                                               \
    typedef struct name name;                                                                      \
    struct name
#define INOUT(type) type *
#define DEREF(name) (*name)
#define REF(variable) (&variable)
#define ARRAY(type, name, count) type *name
#define UNROLL _Pragma("unroll")
#define NO_UNROLL _Pragma("unroll 1")
#define EXACT

typedef uchar uint8_t;
typedef ushort uint16_t;
#if HAS_I64
typedef long int64_t;
typedef ulong uint64_t;
#endif
#define CAST(type, x) ((type)(x))
#define MAKE(type) (type)
#define float_bits(x) as_uint((float)(x))
#define bits_float(x) as_float((uint)(x))
#define PASTE(a, b) a##b

/* A long dispatch is launched in slices, each at a global offset. */
#define group_x() ((uint)get_group_id(0) + (uint)get_global_offset(0) / GROUP_SIZE)
#define group_y() ((uint)get_global_id(1))
#define group_z() ((uint)get_global_id(2))
#define thread_index() ((uint)get_local_id(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define SHARED_LANE(type, array, index, lane) ((local type *)(array))[(index)*4 + (lane)]

#define MEMORY global uchar *
#define READ(type, memory, index) ((global const type *)(memory))[index]
#define READ_BACK(type, memory, index) ((global type *)(memory))[index]
#define WRITE(type, memory, index, content) READ_BACK(type, memory, index) = content

#define compare_and_swap(memory, index, expected, wanted)                                          \
    atomic_cmpxchg(&READ_BACK(uint, memory, index), expected, wanted)
#define atomic_add_i32(memory, index, addend) atomic_add(&READ_BACK(int, memory, index), addend)
#define atomic_add_i64(memory, index, addend) atom_add(&READ_BACK(long, memory, index), addend)
#define compare_and_swap_64(memory, index, expected, wanted)                                       \
    atom_cmpxchg(&READ_BACK(long, memory, index), expected, wanted)
#define double_bits as_long
#define bits_double as_double
#define join_double(high, low) as_double(upsample(high, low))
#define multiply_high mul_hi

/* OpenCL 1.2 has neither float atomics nor subgroups. NVIDIA offers both through inline PTX. */
#if HAS_F32_ATOMIC_ADD
FUNCTION void atomic_add_f32(MEMORY memory, int index, float addend)
{
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"((global float *)memory + index), "f"(addend)
                 : "memory");
}
#endif

#if SUBGROUP_SIZE
#define subgroup_lane() (thread_index() % SUBGROUP_SIZE)
#define subgroup_index() (thread_index() / SUBGROUP_SIZE)
#define DEFINE_SHUFFLE(type)                                                                       \
    FUNCTION __attribute__((overloadable)) type subgroup_xor(type x, uint mask)                    \
    {                                                                                              \
        uint other;                                                                                \
        asm volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;"                                      \
                     : "=r"(other)                                                                 \
                     : "r"(as_uint(x)), "r"(mask));                                                \
        return as_##type(other);                                                                   \
    }
DEFINE_SHUFFLE(float)
DEFINE_SHUFFLE(int)
DEFINE_SHUFFLE(uint)
#endif

FUNCTION float decode_f16(uint bits)
{
    ushort stored = (ushort)bits;
    return vload_half(0, (const half *)&stored);
}

/* OpenCL's own maths functions are accurate and keep special values. */
#define abs_float fabs
#define remainder_float fmod
#define pow_float pow
#define sqrt_float sqrt
#define exp_float exp
#define expm1_float expm1
#define log_float log
#define log1p_float log1p
#define sin_float sin
#define cos_float cos
#define tan_float tan
#define asin_float asin
#define acos_float acos
#define atan_float atan
#define tanh_float(x) (fabs(x) > 10.0f ? copysign(1.0f, x) : tanh(x))
#define sigmoid_float(x) (1.0f / (1.0f + exp(-(x))))
#define erf_float erf
#define floor_float floor
#define ceil_float ceil
#define round_float rint

#define is_nan_double(x) (isnan(x) != 0)
#define abs_double fabs
#define remainder_double fmod
#define pow_double pow
#define sqrt_double sqrt
#define exp_double exp
#define expm1_double expm1
#define log_double log
#define log1p_double log1p
#define sin_double sin
#define cos_double cos
#define tan_double tan
#define asin_double asin
#define acos_double acos
#define atan_double atan
#define tanh_double tanh
#define sigmoid_double(x) (1.0 / (1.0 + exp(-(x))))
#define erf_double erf
#define floor_double floor
#define ceil_double ceil
#define round_double rint
