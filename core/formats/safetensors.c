/* Reading and writing safetensors files: a length, a JSON header, then the tensors' bytes. */
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "formats/archive.h"
#include "formats/fail.h"
#include "formats/file.h"

enum { LENGTH_BYTES = 8, HEADER_LIMIT = 100000000, MOST_MARKS = 1 << 21, DATA_ALIGNMENT = 64 };
static const char metadata_key[] = "__metadata__";

/* A tensor as the header describes it. Offsets count from the end of the header. */
typedef struct entry {
    const char *name;
    tn_type type;
    tn_shape shape;
    json_int_t begin, end;
    size_t unsigned_size; /* in the file, of an unsigned type that is widened; otherwise 0 */
    char obstacle[64];    /* why Tenon cannot hold it, or empty */
} entry;

/* jansson takes up to 300 bytes for a value, and each but the first comes after such a mark. */
static tn_status check_marks(const char *text, size_t length, tn_status refusal)
{
    size_t marks = 0;
    for (size_t i = 0; i < length; i++)
        marks += text[i] == '{' || text[i] == '[' || text[i] == ',';
    FAIL_UNLESS(marks <= MOST_MARKS, refusal,
                "its header is over the limit of %d opening brackets and commas", MOST_MARKS);
    return TN_OK;
}

static tn_status parse_header(const char *text, size_t length, json_t **header)
{
    json_error_t error;
    TN_TRY(check_marks(text, length, TN_BAD_FILE));
    TRY_LIBRARY(*header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error), TN_BAD_FILE,
                "its header is not valid JSON: %s", error.text);
    FILE_REQUIRE(json_is_object(*header), "its header is not a JSON object");
    return TN_OK;
}

static tn_status read_header(const input_file *file, json_t **header, uint64_t *data_offset)
{
    char start[LENGTH_BYTES + 1];
    uint64_t length;
    TN_TRY(file_read(file, 0, start, sizeof start));
    memcpy(&length, start, sizeof length);
    if (length > HEADER_LIMIT || !start[LENGTH_BYTES] || !strchr("{ \t\r\n", start[LENGTH_BYTES])) {
        TN_TRY(file_refuse_lookalike(file, "a safetensors file"));
        FILE_REQUIRE(start[LENGTH_BYTES] == '{', "this is not a safetensors file");
        return FAIL(TN_BAD_FILE, "its header is over the limit of %d bytes", HEADER_LIMIT);
    }
    *data_offset = LENGTH_BYTES + length;
    FILE_REQUIRE(*data_offset <= file->size, "the file is cut short in its header");
    char *text = malloc(length + 1);
    TRY_ALLOC(text);
    tn_status status = file_read(file, LENGTH_BYTES, text, length);
    if (status == TN_OK)
        status = parse_header(text, length, header);
    free(text);
    return status;
}

static void parse_type(const char *name, entry *tensor)
{
    static const char *const unsigned_names[] = {"U16", "U32", "U64"};
    for (size_t type = 0; type <= TN_BOOL; type++)
        if (!strcmp(type_records[type].safetensors, name)) {
            tensor->type = (tn_type)type;
            return;
        }
    for (size_t i = 0; i < COUNT_OF(unsigned_names); i++)
        if (!strcmp(unsigned_names[i], name)) {
            tensor->unsigned_size = (size_t)2 << i;
            tensor->type = type_for_unsigned(tensor->unsigned_size);
            return;
        }
    snprintf(tensor->obstacle, sizeof tensor->obstacle, "has the type %.20s, which Tenon lacks",
             name);
}

static tn_status parse_entry(const char *name, json_t *description, entry *tensor)
{
    const char *type_name;
    json_t *sizes;
    json_error_t error;
    TRY_LIBRARY(!json_unpack_ex(description, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &type_name,
                                "shape", &sizes, "data_offsets", &tensor->begin, &tensor->end),
                TN_BAD_FILE, "tensor \"%.200s\" is described wrongly: %s", name, error.text);
    FILE_REQUIRE(json_is_array(sizes), "the shape of tensor \"%.200s\" is not a list", name);
    FILE_REQUIRE(tensor->begin >= 0 && tensor->begin <= tensor->end,
                 "the offsets of tensor \"%.200s\" do not fit any data", name);
    tensor->name = name;
    parse_type(type_name, tensor);
    if (json_array_size(sizes) > TN_MAX_RANK)
        snprintf(tensor->obstacle, sizeof tensor->obstacle, "has more than the limit of %d axes",
                 TN_MAX_RANK);
    if (*tensor->obstacle)
        return TN_OK;

    tensor->shape.rank = (int64_t)json_array_size(sizes);
    for (int axis = 0; axis < tensor->shape.rank; axis++) {
        const json_t *size = json_array_get(sizes, axis);
        tensor->shape.sizes[axis] = json_is_integer(size) ? json_integer_value(size) : -1;
    }
    int64_t elements = tn_shape_elements(tensor->shape);
    FILE_REQUIRE(elements >= 0, "tensor \"%.200s\" has an impossible shape", name);
    size_t size = tensor->unsigned_size ? tensor->unsigned_size : tn_type_size(tensor->type);
    FILE_REQUIRE(tensor->end - tensor->begin == elements * (int64_t)size,
                 "the offsets of tensor \"%.200s\" do not fit %s%s", name,
                 tensor->unsigned_size ? type_name : tn_type_name(tensor->type),
                 tn_shape_format(tensor->shape).text);
    return TN_OK;
}

static int by_place(const void *left, const void *right)
{
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    if (a->end != b->end)
        return a->end < b->end ? -1 : 1;
    return strcmp(a->name, b->name);
}

/* Tensors that do not overlap cannot ask for more than twice the file's bytes of memory. */
static tn_status check_places(const entry *entries, size_t count, uint64_t data_bytes)
{
    json_int_t used = 0;
    for (const entry *tensor = entries; tensor < entries + count; tensor++) {
        FILE_REQUIRE((uint64_t)tensor->end <= data_bytes,
                     "the file is cut short in tensor \"%.200s\"", tensor->name);
        if (tensor->begin == tensor->end)
            continue;
        FILE_REQUIRE(tensor->begin >= used, "tensor \"%.200s\" overlaps another", tensor->name);
        used = tensor->end;
    }
    return TN_OK;
}

static tn_status read_metadata(tn_archive *archive, json_t *metadata)
{
    if (!metadata || json_is_null(metadata))
        return TN_OK;
    FILE_REQUIRE(json_is_object(metadata), "its metadata is not a JSON object");
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        FILE_REQUIRE(json_is_string(json_object_iter_value(at)),
                     "its metadata \"%.200s\" is not a string", json_object_iter_key(at));
    TRY_ALLOC(!json_object_update(archive->metadata, metadata));
    return TN_OK;
}

static tn_status read_tensor(tn_archive *archive, const input_file *file, uint64_t data_offset,
                             entry *tensor)
{
    void *data;
    TN_TRY(tn_archive_add(archive, tensor->name, tensor->type, tensor->shape, &data));
    TN_TRY(file_read(file, data_offset + tensor->begin, data, tensor->end - tensor->begin));
    if (tensor->unsigned_size && !archive_widen_latest(archive, tensor->unsigned_size)) {
        archive_truncate(archive, archive->count - 1);
        snprintf(tensor->obstacle, sizeof tensor->obstacle, "holds a U64 above the range of i64");
    }
    return TN_OK;
}

static tn_status note_foreign(tn_archive *archive, const entry *entries, size_t count)
{
    for (const entry *tensor = entries; tensor < entries + count; tensor++)
        if (*tensor->obstacle || tensor->unsigned_size)
            TRY_ALLOC(!json_object_set_new(archive->foreign, tensor->name,
                                           *tensor->obstacle ? json_string_nocheck(tensor->obstacle)
                                                             : json_null()));
    return TN_OK;
}

static tn_status read_tensors(tn_archive *archive, const input_file *file, json_t *header,
                              uint64_t data_offset, entry *entries)
{
    size_t count = 0;
    for (void *at = json_object_iter(header); at; at = json_object_iter_next(header, at)) {
        const char *name = json_object_iter_key(at);
        if (strcmp(name, metadata_key) != 0)
            TN_TRY(parse_entry(name, json_object_iter_value(at), &entries[count++]));
    }
    qsort(entries, count, sizeof *entries, by_place);
    TN_TRY(check_places(entries, count, file->size - data_offset));
    for (entry *tensor = entries; tensor < entries + count; tensor++)
        if (!*tensor->obstacle)
            TN_TRY(read_tensor(archive, file, data_offset, tensor));
    TN_TRY(read_metadata(archive, json_object_get(header, metadata_key)));
    return note_foreign(archive, entries, count);
}

static tn_status read_safetensors(tn_archive *archive, const char *name, const input_file *file)
{
    (void)name;
    json_t *header = NULL;
    uint64_t data_offset = 0;
    tn_status status = read_header(file, &header, &data_offset);
    if (status == TN_OK) {
        entry *entries = calloc(json_object_size(header) + 1, sizeof *entries);
        status =
            entries ? read_tensors(archive, file, header, data_offset, entries) : out_of_memory();
        free(entries);
    }
    json_decref(header);
    return status;
}

tn_status tn_archive_read_safetensors(tn_archive *archive, const char *path)
{
    return file_read_into(archive, "", path, read_safetensors);
}

/* The array that is written after `previous`, or first for NULL. Wider elements come first, which
 * aligns every tensor without gaps. */
static const tn_array *next_written(const tn_archive *archive, const tn_array *previous)
{
    size_t index = previous ? (size_t)(previous - archive->arrays) + 1 : 0;
    for (size_t size = previous ? tn_type_size(previous->type) : 8; size; size /= 2, index = 0)
        for (; index < archive->count; index++)
            if (tn_type_size(archive->arrays[index].type) == size)
                return &archive->arrays[index];
    return NULL;
}

static json_t *describe(const tn_array *array, json_int_t begin)
{
    json_t *sizes = json_array();
    for (int axis = 0; axis < array->shape.rank; axis++)
        if (json_array_append_new(sizes, json_integer(array->shape.sizes[axis]))) {
            json_decref(sizes);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", type_records[array->type].safetensors, "shape",
                     sizes, "data_offsets", begin, begin + (json_int_t)array->bytes);
}

static tn_status write_header(FILE *stream, const tn_archive *archive, json_t *header)
{
    TRY_ALLOC(header);
    if (json_object_size(archive->metadata))
        TRY_ALLOC(!json_object_set_new(header, metadata_key, json_deep_copy(archive->metadata)));
    json_int_t begin = 0;
    for (const tn_array *array = NULL; (array = next_written(archive, array));) {
        REQUIRE(strcmp(array->name, metadata_key) != 0, "no tensor can be named %s", metadata_key);
        TRY_ALLOC(!json_object_set_new(header, array->name, describe(array, begin)));
        begin += (json_int_t)array->bytes;
    }
    char *text = json_dumps(header, JSON_COMPACT);
    TRY_ALLOC(text);
    uint64_t length = strlen(text);
    length += -(LENGTH_BYTES + length) % DATA_ALIGNMENT;
    tn_status status = check_marks(text, strlen(text), TN_BAD_ARGUMENT);
    if (status == TN_OK && length > HEADER_LIMIT)
        status = FAIL(TN_BAD_ARGUMENT, "its header is over the limit of %d bytes", HEADER_LIMIT);
    if (status == TN_OK) {
        fwrite(&length, sizeof length, 1, stream);
        fprintf(stream, "%-*s", (int)length, text);
    }
    free(text);
    return status;
}

static tn_status write_safetensors(FILE *stream, const void *content)
{
    const tn_archive *archive = content;
    json_t *header = json_object();
    tn_status status = write_header(stream, archive, header);
    json_decref(header);
    TN_TRY(status);
    for (const tn_array *array = NULL; (array = next_written(archive, array));)
        fwrite(array->data, 1, array->bytes, stream);
    return TN_OK;
}

tn_status tn_archive_write_safetensors(const tn_archive *archive, const char *path)
{
    REQUIRE(archive && path, "tn_archive_write_safetensors needs an archive and a path");
    const char *name;
    json_t *obstacle;
    json_object_foreach (archive->foreign, name, obstacle)
        FAIL_UNLESS(json_object_get(archive->indexes, name), TN_UNSUPPORTED,
                    "%s: it would lose tensor \"%.200s\", which %s", path, name,
                    json_string_value(obstacle));
    return in_file(path, file_replace(path, write_safetensors, archive));
}
