/* The kernel language in OpenCL C. kernels/gpu/README.md lists what it must define. */

#if HAS_F64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif
#if HAS_I64_ATOMICS
#pragma OPENCL EXTENSION cl_khr_int64_base_atomics : enable
#endif

#define FUNCTION static inline __attribute__((always_inline))
#define GLOBAL global
#define SHARED local

/* In an unrolled loop, Mesa 25 drops the stores to a struct that is only read by being copied. */
#ifdef IS_RUSTICL
#define STRUCT(name) typedef volatile struct name name; struct name
#endif

typedef uchar uint8_t;
typedef ushort uint16_t;
#if HAS_I64
typedef long int64_t;
typedef ulong uint64_t;
#endif
#define float_bits(x) as_uint((float)(x))
#define bits_float(x) as_float((uint)(x))

/* A long dispatch is launched in slices, each at a global offset. */
#define group_x() ((uint)get_group_id(0) + (uint)get_global_offset(0) / GROUP_SIZE)
#define group_y() ((uint)get_global_id(1))
#define group_z() ((uint)get_global_id(2))
#define thread_index() ((uint)get_local_id(0))
#define group_barrier() barrier(CLK_LOCAL_MEM_FENCE)
#define overwrite_barrier() barrier(CLK_GLOBAL_MEM_FENCE)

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
FUNCTION void atomic_add_f32(global uchar *memory, int index, float addend)
{
    asm volatile("red.global.add.f32 [%0], %1;" ::"l"((global float *)memory + index), "f"(addend)
                 : "memory");
}
#endif

#if SUBGROUP_SIZE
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

#define decode_f16 load_f16
FUNCTION float load_f16(uint bits)
{
    ushort stored = (ushort)bits;
    return vload_half(0, (const half *)&stored);
}
