/* The statements that reach an operand's memory: addresses from coordinates, vector accesses where
 * the layout allows them, and the conversions of narrow types. */
#include "generator.h"

#include <inttypes.h>

static const char lane_names[] = "xyzw";

static const struct {
    const char *name;
    const char *unit, *four_units; /* how one element and four are held in memory */
} formats[] = {
    [TN_F32] = {"f32", "float", "float4"},     [TN_F16] = {"f16", "uint16_t", "uint2"},
    [TN_BF16] = {"bf16", "uint16_t", "uint2"}, [TN_F64] = {"f64", "double", NULL},
    [TN_I64] = {"i64", "int64_t", NULL},       [TN_I32] = {"i32", "int", "int4"},
    [TN_I16] = {"i16", "uint16_t", "uint2"},   [TN_I8] = {"i8", "uint8_t", "uint"},
    [TN_U8] = {"u8", "uint8_t", "uint"},       [TN_BOOL] = {"bool", "uint8_t", "uint"},
};

const char *gpu_format_name(tn_type stored)
{
    return formats[stored].name;
}

static bool is_narrow(const tn_operand *operand)
{
    return tn_type_size(operand->type) < 4;
}

/* Binds the operand, after checking that the target can reach all of it. */
static uint32_t bind_memory(gpu_builder *builder, const tn_operand *operand, bool written)
{
    const gpu_target *target = builder->target;
    int64_t size = (int64_t)tn_type_size(operand->type), last = operand->offset;
    for (uint32_t axis = 0; axis < operand->rank; axis++)
        last += gpu_max(operand->strides[axis], 0) * (operand->shape[axis] - 1);
    if (last >= INT32_MAX)
        GPU_FAIL(builder, TN_UNSUPPORTED, "an operand spans 2^31 elements or more");
    if (target->dialect->flags & TN_GPU_32BIT_OFFSETS && last * size > UINT32_MAX)
        GPU_FAIL(builder, TN_UNSUPPORTED, "an operand spans more than 4 GiB");
    if ((size == 1 && !target->has_8bit_storage) || (size == 2 && !target->has_16bit_storage))
        GPU_FAIL(builder, TN_UNSUPPORTED, "the device cannot store %s",
                 formats[operand->type].name);
    gpu_need_value(builder, operand->type);
    return gpu_bind(builder, operand, written);
}

void gpu_buffer(gpu_builder *builder, const char *name, const tn_operand *operand, bool written)
{
    gpu_emit(builder, "#define %s_buffer buffer%u\n", name, bind_memory(builder, operand, written));
}

/* ---- Addresses ------------------------------------------------------------------------------ */

typedef enum arithmetic {
    IN_ELEMENTS, /* an int */
    IN_VECTORS,  /* an int that counts fours */
    IN_OCTETS,   /* an int that counts eights */
    WRAPPING_32, /* a uint */
    WRAPPING_64, /* a uint64_t */
} arithmetic;

static int64_t elements_in(arithmetic kind)
{
    return kind == IN_OCTETS ? 8 : kind == IN_VECTORS ? 4 : 1;
}

/* The numbers in an address, of which each run of each coordinate has its own. */
typedef enum role { OFFSET, STRIDE, RUN_SIZE, INNER_SIZE } role;

static gpu_origin origin_of(const tn_operand *operand, gpu_coordinate coordinate, uint32_t run,
                            role which)
{
    uint64_t part = 0;
    for (uint32_t i = 0; i < coordinate.count; i++)
        part = part << 4 | (coordinate.axes[i] + 1u);
    return (gpu_origin){operand, part << 8 | run << 4 | which};
}

static void emit_number(gpu_builder *builder, gpu_origin origin, int64_t value, arithmetic kind)
{
    if (kind == WRAPPING_64) {
        gpu_emit(builder, "CAST(uint64_t, join_int64_t(");
        gpu_emit_words(builder, origin, (uint64_t)value);
        gpu_emit(builder, "))");
    } else if (kind == WRAPPING_32) {
        gpu_emit_word(builder, origin, (uint32_t)value);
    } else {
        gpu_emit(builder, "(");
        gpu_emit_size(builder, origin, (int32_t)value);
        gpu_emit(builder, kind == IN_OCTETS ? " >> 3)" : kind == IN_VECTORS ? " >> 2)" : ")");
    }
}

/* Whether an aligned four along the vector coordinate always lie evenly spaced. */
static bool lanes_are_even(const gpu_runs *runs)
{
    return runs->count <= 1 || runs->size[0] % 4 == 0;
}

/* A stride of 1 comes from the layout, whatever the sizes are. */
static void emit_stride(gpu_builder *builder, gpu_origin origin, int64_t stride, arithmetic kind)
{
    if (stride == 1)
        return;
    gpu_emit(builder, " * ");
    emit_number(builder, origin, stride, kind);
}

/* Whether a coordinate has one position only for now, as in a batch of one. It then keeps its term,
 * with a stride of 0, so that the kernel serves the other sizes. */
static bool may_grow(const gpu_builder *builder, const tn_operand *operand, const gpu_view *view,
                     uint32_t number)
{
    gpu_coordinate coordinate = view->coordinates[number];
    return gpu_sizes_vary(&builder->op) && coordinate.count == 1 &&
           operand->shape[coordinate.axes[0]] == 1 && (view->is_scalar || number != view->vector) &&
           gpu_footprint(operand) ==
               tn_operand_elements(operand) * (int64_t)tn_type_size(operand->type);
}

/* One coordinate's share of the position of the element `lane` steps along it. Where the lanes are
 * evenly spaced they differ only in a last term, so the compiler divides once for all four. */
static void emit_terms(gpu_builder *builder, const tn_operand *operand, const gpu_view *view,
                       uint32_t number, uint32_t lane, arithmetic kind)
{
    const char *type = kind == WRAPPING_64 ? "uint64_t" : kind == WRAPPING_32 ? "uint" : "int";
    gpu_coordinate coordinate = view->coordinates[number];
    gpu_runs runs = gpu_runs_of(operand, coordinate);
    uint32_t shift = lanes_are_even(&runs) ? 0 : lane;
    const tn_operand *divided = view->is_fixed ? NULL : operand;
    bool grows = may_grow(builder, operand, view, number);
    int64_t inner = 1;
    for (uint32_t run = 0; run < runs.count + grows; inner *= runs.size[run++]) {
        if (runs.stride[run] == 0 && !grows)
            continue;
        gpu_emit(builder, shift ? " + CAST(%s, (c%u + %uu)" : " + CAST(%s, c%u", type, number,
                 shift);
        if (run > 0) {
            gpu_emit(builder, " / ");
            gpu_emit_word(builder, origin_of(divided, coordinate, run, INNER_SIZE),
                          (uint32_t)inner);
        }
        if (run + 1 < runs.count) {
            gpu_emit(builder, " %% ");
            gpu_emit_word(builder, origin_of(divided, coordinate, run, RUN_SIZE),
                          (uint32_t)runs.size[run]);
        }
        if (elements_in(kind) > 1 && number == view->vector && run == 0) {
            gpu_emit(builder, " / %" PRId64 "u)", elements_in(kind));
            continue;
        }
        gpu_emit(builder, ")");
        emit_stride(builder, origin_of(operand, coordinate, run, STRIDE), runs.stride[run], kind);
    }
    if (lane > shift) {
        gpu_emit(builder, " + CAST(%s, %u)", type, lane);
        emit_stride(builder, origin_of(operand, coordinate, 0, STRIDE), runs.stride[0], kind);
    }
    if (inner > INT32_MAX)
        GPU_FAIL(builder, TN_UNSUPPORTED, "2^31 elements or more");
}

/* The position of the element `lane` steps along the vector coordinate. */
static void emit_position(gpu_builder *builder, const tn_operand *operand, const gpu_view *view,
                          uint32_t lane, arithmetic kind)
{
    gpu_emit(builder, "(");
    emit_number(builder, origin_of(operand, gpu_axes(0), 0, OFFSET), operand->offset, kind);
    for (uint32_t i = 0; i < view->count; i++)
        emit_terms(builder, operand, view, i, i == view->vector ? lane : 0, kind);
    gpu_emit(builder, ")");
}

/* Whether steps of `width` along the vector coordinate meet packed and aligned elements. */
static bool is_aligned(const tn_operand *operand, const gpu_view *view, int64_t width)
{
    for (uint32_t i = 0; i < view->count; i++) {
        gpu_runs runs = gpu_runs_of(operand, view->coordinates[i]);
        bool is_vector = i == view->vector;
        if (is_vector && (runs.stride[0] != 1 || (runs.count > 1 && runs.size[0] % width != 0)))
            return false;
        for (uint32_t run = is_vector ? 1 : 0; run < runs.count; run++)
            if (runs.stride[run] % width != 0)
                return false;
    }
    return operand->offset % width == 0;
}

bool gpu_has_vectors(const tn_operand *operand, const gpu_view *view)
{
    return formats[operand->type].four_units && is_aligned(operand, view, 4);
}

bool gpu_has_octets(const tn_operand *operand, const gpu_view *view)
{
    return gpu_extent(operand, view->coordinates[view->vector]) % 8 == 0 &&
           is_aligned(operand, view, 8);
}

/* ---- Accesses ------------------------------------------------------------------------------- */

static void emit_lane(gpu_builder *builder, const char *variable, uint32_t lane, bool wide)
{
    gpu_emit(builder, wide ? "%s.%c" : "%s", variable, lane_names[lane]);
}

static void emit_read(gpu_builder *builder, const tn_operand *operand, const gpu_view *view,
                      uint32_t lane, arithmetic kind)
{
    gpu_emit(builder, "%s(%s, buffer%u, ",
             gpu_is_overwritten(builder, operand) ? "READ_BACK" : "READ",
             kind == IN_VECTORS ? formats[operand->type].four_units : formats[operand->type].unit,
             bind_memory(builder, operand, false));
    emit_position(builder, operand, view, lane, kind);
    gpu_emit(builder, ")");
}

static void emit_vector_load(gpu_builder *builder, const char *variable, const tn_operand *operand,
                             const gpu_view *view)
{
    if (is_narrow(operand))
        gpu_emit(builder, "    { %s words = ", formats[operand->type].four_units);
    else
        gpu_emit(builder, "    { %s = ", variable);
    emit_read(builder, operand, view, 0, IN_VECTORS);
    if (is_narrow(operand))
        gpu_emit(builder, "; %s = DECODE4_%zu(%s, decode_%s, words)", variable,
                 8 * tn_type_size(operand->type), gpu_vector_name(operand->type),
                 formats[operand->type].name);
    gpu_emit(builder, "; }\n");
}

void gpu_emit_load(gpu_builder *builder, const char *variable, const tn_operand *operand,
                   const gpu_view *view, bool wide)
{
    if (wide && gpu_has_vectors(operand, view)) {
        emit_vector_load(builder, variable, operand, view);
        return;
    }
    gpu_runs runs = gpu_runs_of(operand, view->coordinates[view->vector]);
    bool is_broadcast = lanes_are_even(&runs) && runs.stride[0] == 0;
    for (uint32_t lane = 0; lane < (wide ? 4u : 1u); lane++) {
        gpu_emit(builder, "    ");
        emit_lane(builder, variable, lane, wide);
        if (lane > 0 && is_broadcast) {
            gpu_emit(builder, " = %s.x;\n", variable);
            continue;
        }
        gpu_emit(builder, is_narrow(operand) ? " = decode_%s(CAST(uint, " : " = ",
                 formats[operand->type].name);
        emit_read(builder, operand, view, lane, IN_ELEMENTS);
        gpu_emit(builder, is_narrow(operand) ? "));\n" : ";\n");
    }
}

void gpu_emit_octet(gpu_builder *builder, const tn_operand *operand, const gpu_view *view)
{
    gpu_emit(builder, "READ(uint4, buffer%u, ", bind_memory(builder, operand, false));
    emit_position(builder, operand, view, 0, IN_OCTETS);
    gpu_emit(builder, ")");
}

void gpu_emit_store(gpu_builder *builder, const char *variable, const tn_operand *operand,
                    const gpu_view *view, bool wide)
{
    uint32_t buffer = bind_memory(builder, operand, true);
    const char *name = formats[operand->type].name, *unit = formats[operand->type].unit;
    if (wide && gpu_has_vectors(operand, view)) {
        gpu_emit(builder, "    WRITE(%s, buffer%u, ", formats[operand->type].four_units, buffer);
        emit_position(builder, operand, view, 0, IN_VECTORS);
        if (is_narrow(operand))
            gpu_emit(builder, ", ENCODE4_%zu(encode_%s, %s));\n", 8 * tn_type_size(operand->type),
                     name, variable);
        else
            gpu_emit(builder, ", %s);\n", variable);
        return;
    }
    for (uint32_t lane = 0; lane < (wide ? 4u : 1u); lane++) {
        gpu_emit(builder, "    WRITE(%s, buffer%u, ", unit, buffer);
        emit_position(builder, operand, view, lane, IN_ELEMENTS);
        gpu_emit(builder, is_narrow(operand) ? ", CAST(%s, encode_%s(" : ", ", unit, name);
        emit_lane(builder, variable, lane, wide);
        gpu_emit(builder, is_narrow(operand) ? ")));\n" : ");\n");
    }
}

void gpu_emit_index(gpu_builder *builder, const char *variable, tn_type type,
                    const tn_operand *operand, const gpu_view *view, bool wide)
{
    for (uint32_t lane = 0; lane < (wide ? 4u : 1u); lane++) {
        gpu_emit(builder, "    ");
        emit_lane(builder, variable, lane, wide);
        gpu_emit(builder, " = CAST(%s, ", gpu_value_name(type));
        emit_position(builder, operand, view, lane, type == TN_I64 ? WRAPPING_64 : WRAPPING_32);
        gpu_emit(builder, ");\n");
    }
}

void gpu_emit_atomic_add(gpu_builder *builder, const char *variable, const tn_operand *operand,
                         const gpu_view *view)
{
    const gpu_target *target = builder->target;
    uint32_t buffer = bind_memory(builder, operand, true);
    const char *name = formats[operand->type].name;
    size_t bits = 8 * tn_type_size(operand->type);
    if (bits == 64 && !target->has_i64_atomics)
        GPU_FAIL(builder, TN_UNSUPPORTED, "the device has no 64-bit atomics");
    gpu_emit(builder, "    int position = ");
    emit_position(builder, operand, view, 0, IN_ELEMENTS);
    if (is_narrow(operand) || (operand->type == TN_F32 && !target->has_f32_atomic_add))
        gpu_emit(builder, ";\n    ADD_BY_SWAPPING(decode_%s, encode_%s, %zu, ", name, name, bits);
    else
        gpu_emit(builder, ";\n    atomic_add_%s(", name);
    gpu_emit(builder, "buffer%u, position, %s);\n", buffer, variable);
}
