/* Writing a weight into the set in another layout than its file's, a few lines at a time. */
#include "onnx/op.h"

#include <stdlib.h>
#include <tenon/io.h>

enum { MOST_READ = 1 << 19 }; /* bytes, unless one line is longer */

/* A tensor [outer, length, inner], of which each line has one outer and one inner position. */
typedef struct line_reader {
    onnx_open_place opened;
    const onnx_layout *layout;
    int64_t count, length, inner;
    size_t element_size;
    uint16_t *scales; /* bf16, for quantising to fill in */
} line_reader;

static int64_t at_most(int64_t value, int64_t limit)
{
    return value < limit ? value : limit;
}

static tn_status open_lines(const onnx_origin *from, const onnx_value *weight, int axis,
                            line_reader *self)
{
    tn_shape shape = weight->stored.shape;
    *self = (line_reader){.layout = &weight->layout,
                          .count = tn_shape_elements(shape) / shape.sizes[axis],
                          .length = shape.sizes[axis],
                          .inner = onnx_span(shape, axis + 1, shape.rank),
                          .element_size = tn_type_size(weight->stored.type)};
    return onnx_open(from, &weight->place, &weight->stored, &self->opened);
}

static int64_t lines_at_once(const line_reader *self)
{
    return MOST_READ / (self->length * (int64_t)self->element_size) + 1;
}

/* Inlined for each size, so that an element is one move. */
static inline void transpose(char *to, const char *from, int64_t rows, int64_t columns, size_t size)
{
    for (int64_t column = 0; column < columns; column++)
        for (int64_t row = 0; row < rows; row++, to += size)
            memcpy(to, from + (size_t)(row * columns + column) * size, size);
}

/* `lines` has room for twice as many, and its second half is spoiled. */
static tn_status read_lines(const line_reader *self, int64_t first, int64_t count, char *lines)
{
    const int64_t length = self->length, inner = self->inner;
    const size_t size = self->element_size, line_bytes = (size_t)length * size;
    if (inner == 1)
        return onnx_read_elements(&self->opened, first * length, count * length, lines);
    char *strips = lines + (size_t)count * line_bytes;
    for (int64_t line = first, width; line < first + count; line += width) {
        width = at_most(inner - line % inner, first + count - line);
        int64_t start = line / inner * inner * length + line % inner;
        int64_t reads = width == inner ? 1 : length, each = width * length / reads;
        for (int64_t i = 0; i < reads; i++)
            TN_TRY(onnx_read_elements(&self->opened, start + i * inner, each,
                                      strips + (size_t)(i * each) * size));
        char *to = lines + (size_t)(line - first) * line_bytes;
        if (size == 1)
            transpose(to, strips, length, width, 1);
        else if (size == sizeof(float))
            transpose(to, strips, length, width, sizeof(float));
        else
            transpose(to, strips, length, width, size);
    }
    return TN_OK;
}

static char *allocate_lines(const line_reader *self)
{
    return calloc(2 * (size_t)(lines_at_once(self) * self->length), self->element_size);
}

/* Signed levels get the middle of their range added, as matmul_quantized reads them. */
static void pack(const uint8_t *levels, int bits, bool is_signed, uint8_t *bytes, size_t count)
{
    unsigned mask = (1u << bits) - 1, middle = is_signed ? 1u << (bits - 1) : 0;
    for (size_t i = 0; i < count; i++) {
        unsigned byte = 0;
        for (int shift = 0; shift < 8; shift += bits)
            byte |= ((*levels++ + middle) & mask) << shift;
        bytes[i] = (uint8_t)byte;
    }
}

/* Makes the bytes from `start` up to `end` of the weight as the set holds it. */
static tn_status make_bytes(const line_reader *self, char *lines, int64_t start, int64_t end,
                            uint8_t *bytes)
{
    const onnx_layout *layout = self->layout;
    const int64_t size = (int64_t)self->element_size, bits = layout->bits ? layout->bits : 8 * size;
    const int64_t line_bytes = self->length * bits / 8, first = start / line_bytes;
    const int64_t count = (end - 1) / line_bytes - first + 1, skipped = start % line_bytes;
    TN_TRY(read_lines(self, first, count, lines));
    tn_type type = self->opened.tensor->type;
    if (!layout->block && layout->bits) {
        pack((uint8_t *)lines + skipped * 8 / bits, layout->bits, type == TN_I8, bytes,
             (size_t)(end - start));
        return TN_OK;
    }
    if (layout->block) {
        /* Two chunks may share a line. A scale is written with the first byte of its block. */
        int64_t block_bytes = layout->block * bits / 8, blocks = count * line_bytes / block_bytes;
        uint16_t *scales = (uint16_t *)(lines + count * self->length * size);
        uint8_t *levels = (uint8_t *)(scales + blocks);
        TN_TRY(tn_quantize(lines, type, (size_t)blocks, (size_t)layout->block, layout->bits, levels,
                           scales, TN_BF16));
        for (int64_t i = (start + block_bytes - 1) / block_bytes; i * block_bytes < end; i++)
            self->scales[i] = scales[i - first * line_bytes / block_bytes];
        lines = (char *)levels;
    }
    memcpy(bytes, lines + skipped, (size_t)(end - start));
    return TN_OK;
}

static tn_status make_chunk(void *user, uint64_t offset, void *data, size_t bytes)
{
    const line_reader *self = user;
    int64_t bits = self->layout->bits ? self->layout->bits : 8 * (int64_t)self->element_size;
    int64_t line_bytes = self->length * bits / 8, end = (int64_t)(offset + bytes);
    char *lines = allocate_lines(self);
    TRY_ALLOC(lines);
    tn_status status = TN_OK;
    for (int64_t start = (int64_t)offset, stop; start < end && status == TN_OK; start = stop) {
        stop = at_most((start / line_bytes + lines_at_once(self)) * line_bytes, end);
        status = make_bytes(self, lines, start, stop, (uint8_t *)data + (start - (int64_t)offset));
    }
    free(lines);
    return status;
}

static tn_status write_lines(tn_parameters *set, const onnx_value *weight, line_reader *self)
{
    const onnx_layout *layout = self->layout;
    tn_shape shape = weight->stored.shape;
    for (int64_t axis = layout->axis; axis + 1 < shape.rank; axis++)
        shape.sizes[axis] = shape.sizes[axis + 1];
    shape.sizes[shape.rank - 1] = layout->bits ? self->length * layout->bits / 8 : self->length;
    tn_shape blocks = TN_SHAPE(self->count, layout->block ? self->length / layout->block : 0);
    TRY_ALLOC(self->scales = calloc((size_t)tn_shape_elements(blocks) + 1, sizeof *self->scales));
    TN_TRY(tn_parameters_add(set, weight->parameter, TN_ROLE_STATISTIC,
                             layout->bits ? TN_U8 : weight->stored.type, shape, NULL));
    TN_TRY(tn_parameters_write_chunks(set, weight->parameter, make_chunk, self));
    return layout->block ? tn_parameters_add(set, layout->scales, TN_ROLE_STATISTIC, TN_BF16,
                                             blocks, self->scales)
                         : TN_OK;
}

tn_status onnx_add_laid_out(tn_parameters *set, const onnx_origin *from, const onnx_value *weight)
{
    line_reader self;
    TN_TRY(open_lines(from, weight, weight->layout.axis, &self));
    tn_status status = write_lines(set, weight, &self);
    free(self.scales);
    onnx_close(&self.opened);
    return status;
}

static tn_status compare(const line_reader *pair, char *const *lines, bool *are_equal)
{
    *are_equal = true;
    for (int64_t first = 0, count; *are_equal && first < pair->count; first += count) {
        count = at_most(lines_at_once(pair), pair->count - first);
        for (size_t i = 0; i < 2; i++) {
            TRY_ALLOC(lines[i]);
            TN_TRY(read_lines(&pair[i], first, count, lines[i]));
        }
        *are_equal =
            !memcmp(lines[0], lines[1], (size_t)(count * pair->length) * pair->element_size);
    }
    return TN_OK;
}

tn_status onnx_compare_lines(const onnx_origin *from, const onnx_value *first, int first_axis,
                             const onnx_value *second, int second_axis, bool *are_equal)
{
    line_reader pair[2];
    TN_TRY(open_lines(from, first, first_axis, &pair[0]));
    tn_status status = open_lines(from, second, second_axis, &pair[1]);
    if (status == TN_OK) {
        char *lines[] = {allocate_lines(&pair[0]), allocate_lines(&pair[1])};
        status = compare(pair, lines, are_equal);
        free(lines[0]);
        free(lines[1]);
        onnx_close(&pair[1].opened);
    }
    onnx_close(&pair[0].opened);
    return status;
}
