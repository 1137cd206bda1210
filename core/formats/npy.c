/* Reading and writing NumPy's npy files. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "formats/archive.h"
#include "formats/describe.h"
#include "formats/fail.h"
#include "formats/file.h"

enum { MAGIC_BYTES = 6, HEADER_LIMIT = 10000, DATA_ALIGNMENT = 64 };
static const char magic[] = "\x93NUMPY";

typedef struct npy_header {
    tn_type type; /* in the file */
    tn_shape shape;
    bool big_endian, fortran_order;
    uint64_t data_offset;
} npy_header;

static const char *skip_spaces(const char *text)
{
    return text + strspn(text, " \t\r\n");
}

/* The header is a Python dictionary. Finds where the value of `key` starts. */
static tn_status find_value(const char *text, const char *key, const char **value)
{
    const char *found = strstr(text, key);
    found = found ? strchr(found, ':') : NULL;
    FILE_REQUIRE(found, "its header has no '%s'", key);
    *value = skip_spaces(found + 1);
    return TN_OK;
}

static tn_status parse_type(const char *value, npy_header *header)
{
    char quote[] = {value[0], '\0'};
    FILE_REQUIRE(*quote == '\'' || *quote == '"', "it holds records, not plain numbers");
    const char *code = value + 1 + strspn(value + 1, "<>|=");
    size_t length = strcspn(code, quote);
    header->big_endian = value[1] == '>';
    for (size_t type = 0; type < TYPE_COUNT; type++)
        if (type_records[type].npy && length == 2 &&
            !strncmp(code, type_records[type].npy, length)) {
            header->type = (tn_type)type;
            return TN_OK;
        }
    return FAIL(TN_BAD_FILE, "its type '%.*s' is not float16, float32, float64, an integer or bool",
                (int)(length < 16 ? length : 16), code);
}

static tn_status parse_shape(const char *value, tn_shape *shape)
{
    FILE_REQUIRE(*value == '(', "its shape is not a tuple");
    *shape = TN_SCALAR;
    for (value = skip_spaces(value + 1); *value != ')';) {
        FILE_REQUIRE(*value >= '0' && *value <= '9', "its shape is not a tuple of sizes");
        FILE_REQUIRE(shape->rank < TN_MAX_RANK, "it has more than the limit of %d axes",
                     TN_MAX_RANK);
        char *end;
        shape->sizes[shape->rank++] = strtoll(value, &end, 10);
        value = end + strspn(end, "L, "); /* Python 2 wrote 3L */
    }
    return TN_OK;
}

static tn_status read_header(const input_file *file, npy_header *header)
{
    uint8_t start[MAGIC_BYTES + 2];
    TN_TRY(file_read(file, 0, start, sizeof start));
    if (memcmp(start, magic, MAGIC_BYTES) != 0) {
        TN_TRY(file_refuse_lookalike(file, "an npy file"));
        return FAIL(TN_BAD_FILE, "this is not an npy file");
    }
    int version = start[MAGIC_BYTES];
    FILE_REQUIRE(version >= 1 && version <= 3, "it has npy version %d; 1 to 3 can be read",
                 version);
    uint32_t length = 0;
    size_t length_bytes = version == 1 ? 2 : 4;
    TN_TRY(file_read(file, sizeof start, &length, length_bytes));
    FILE_REQUIRE(length <= HEADER_LIMIT, "its header is over the limit of %d bytes", HEADER_LIMIT);
    char text[HEADER_LIMIT + 1] = {0};
    TN_TRY(file_read(file, sizeof start + length_bytes, text, length));
    header->data_offset = sizeof start + length_bytes + length;

    const char *value;
    TN_TRY(find_value(text, "descr", &value));
    TN_TRY(parse_type(value, header));
    TN_TRY(find_value(text, "fortran_order", &value));
    header->fortran_order = !strncmp(value, "True", 4);
    FILE_REQUIRE(header->fortran_order || !strncmp(value, "False", 5),
                 "its fortran_order is neither True nor False");
    TN_TRY(find_value(text, "shape", &value));
    return parse_shape(value, &header->shape);
}

/* Reads elements whose first axis varies fastest into row-major order. */
static tn_status read_transposed(const input_file *file, const npy_header *header, char *data,
                                 size_t bytes)
{
    const tn_shape *shape = &header->shape;
    size_t size = tn_type_size(header->type);
    int64_t strides[TN_MAX_RANK] = {0}, place[TN_MAX_RANK] = {0}, target = 0;
    for (int64_t axis = shape->rank - 1, stride = size; axis >= 0; axis--) {
        strides[axis] = stride;
        stride *= shape->sizes[axis];
    }
    char piece[1 << 14];
    for (size_t done = 0; done < bytes; done += size) {
        if (done % sizeof piece == 0)
            TN_TRY(file_read(file, header->data_offset + done, piece,
                             bytes - done < sizeof piece ? bytes - done : sizeof piece));
        memcpy(data + target, piece + done % sizeof piece, size);
        for (int axis = 0; axis < shape->rank; axis++) {
            target += strides[axis];
            if (++place[axis] < shape->sizes[axis])
                break;
            target -= place[axis] * strides[axis];
            place[axis] = 0;
        }
    }
    return TN_OK;
}

static tn_status read_and_check_header(const input_file *file, npy_header *header, uint64_t *bytes)
{
    TN_TRY(read_header(file, header));
    int64_t elements = tn_shape_elements(header->shape);
    *bytes = (uint64_t)elements * tn_type_size(header->type);
    uint64_t present = file->size - header->data_offset;
    FILE_REQUIRE(elements >= 0, "the shape %s is negative or too large",
                 tn_shape_format(header->shape).text);
    FILE_REQUIRE(*bytes <= present,
                 "the file is cut short: its %" PRIu64 " bytes of data cannot hold %s%s", present,
                 tn_type_name(header->type), tn_shape_format(header->shape).text);
    FILE_REQUIRE(*bytes == present, "it holds more data than its header's %s%s",
                 tn_type_name(header->type), tn_shape_format(header->shape).text);
    return TN_OK;
}

tn_status npy_describe(const input_file *file, json_t *result)
{
    npy_header header = {0};
    uint64_t bytes;
    TN_TRY(read_and_check_header(file, &header, &bytes));
    TRY_ALLOC(!json_object_update_new(
        result, json_pack("{s:s, s:s, s:o, s:I, s:b, s:b}", "format", "npy", "type",
                          tn_type_name(header.type), "shape", json_from_shape(header.shape),
                          "bytes", (json_int_t)bytes, "fortran_order", header.fortran_order,
                          "big_endian", header.big_endian)));
    return TN_OK;
}

static tn_status read_data(const input_file *file, const npy_header *header, void *data,
                           size_t bytes)
{
    TRY_ALLOC(data);
    TN_TRY(header->fortran_order ? read_transposed(file, header, data, bytes)
                                 : file_read(file, header->data_offset, data, bytes));
    if (header->big_endian)
        swap_bytes(data, bytes, tn_type_size(header->type));
    return TN_OK;
}

static tn_status read_npy(tn_archive *archive, const char *name, const input_file *file)
{
    npy_header header = {0};
    uint64_t bytes;
    TN_TRY(read_and_check_header(file, &header, &bytes));
    const tn_type type = archive_type_for(archive, header.type);
    void *data;
    TN_TRY(tn_archive_add(archive, name, type, header.shape, &data));
    if (tn_type_size(type) == tn_type_size(header.type)) {
        TN_TRY(read_data(file, &header, data, bytes));
        FILE_REQUIRE(type == header.type || fit_i64(data, bytes / sizeof(int64_t)),
                     "it holds a uint64 above the range of i64");
        return TN_OK;
    }
    void *narrow = malloc(bytes + 1);
    tn_status status = read_data(file, &header, narrow, bytes);
    if (status == TN_OK)
        tn_convert(data, type, narrow, header.type, bytes / tn_type_size(header.type));
    free(narrow);
    return status;
}

tn_status tn_archive_read_npy(tn_archive *archive, const char *name, const char *path)
{
    return file_read_into(archive, name, path, read_npy);
}

static void write_header(FILE *stream, tn_type type, tn_shape shape)
{
    tn_shape_text sizes = tn_shape_format(shape);
    char text[512];
    int length = snprintf(text, sizeof text,
                          "{'descr': '%c%s', 'fortran_order': False, 'shape': (%.*s%s), }",
                          tn_type_size(type) == 1 ? '|' : '<', type_records[type].npy,
                          (int)strlen(sizes.text) - 2, sizes.text + 1, shape.rank == 1 ? "," : "");
    int before = MAGIC_BYTES + 4;
    int padded = (before + length + DATA_ALIGNMENT) / DATA_ALIGNMENT * DATA_ALIGNMENT - before;
    fprintf(stream, "%s%c%c%c%c%-*s\n", magic, 1, 0, padded & 255, padded >> 8, padded - 1, text);
}

static tn_status write_npy(FILE *stream, const void *content)
{
    const tn_array *array = content;
    write_header(stream, array->type == TN_BF16 ? TN_F32 : array->type, array->shape);
    if (array->type != TN_BF16) {
        fwrite(array->data, 1, array->bytes, stream);
        return TN_OK;
    }
    for (size_t done = 0; done < array->bytes; done += tn_type_size(TN_BF16)) {
        float value;
        tn_convert(&value, TN_F32, (const char *)array->data + done, TN_BF16, 1);
        fwrite(&value, sizeof value, 1, stream);
    }
    return TN_OK;
}

tn_status tn_archive_write_npy(const tn_archive *archive, const char *name, const char *path)
{
    REQUIRE(path, "tn_archive_write_npy needs a path");
    tn_array array = {.size = sizeof array};
    TN_TRY(tn_archive_find(archive, name, &array));
    REQUIRE(array.data, "tensor \"%.200s\" has not been fetched", name);
    return in_file(path, file_replace(path, write_npy, &array));
}
