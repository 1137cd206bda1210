/* Reading the headers of safetensors files: a length, then JSON that places each tensor. */
#include <stdlib.h>
#include <string.h>

#include "base/types.h"
#include "formats/describe.h"
#include "formats/fail.h"
#include "formats/safetensors.h"

enum { LENGTH_BYTES = 8, HEADER_LIMIT = 100000000, MOST_MARKS = 1 << 21 };

/* A tensor as the header describes it. Offsets count from the end of the header. */
typedef struct entry {
    const char *name;
    tn_type type; /* in the file */
    tn_shape shape;
    json_int_t begin, end;
    json_t *description;
    char obstacle[64]; /* why Tenon cannot hold it, or empty */
} entry;

/* jansson takes up to 300 bytes for a value, and each but the first comes after such a mark. */
tn_status safetensors_check_limits(const char *text, size_t length, const char *what,
                                   tn_status refusal)
{
    FAIL_UNLESS(length <= HEADER_LIMIT, refusal, "its %s is over the limit of %d bytes", what,
                HEADER_LIMIT);
    size_t marks = 0;
    for (size_t i = 0; i < length && text[i]; i++)
        marks += text[i] == '{' || text[i] == '[' || text[i] == ',';
    FAIL_UNLESS(marks <= MOST_MARKS, refusal,
                "its %s is over the limit of %d opening brackets and commas", what, MOST_MARKS);
    return TN_OK;
}

static tn_status parse_json(const char *text, size_t length, const char *what, json_t **object)
{
    json_error_t error;
    TN_TRY(safetensors_check_limits(text, length, what, TN_BAD_FILE));
    TRY_LIBRARY(*object = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error), TN_BAD_FILE,
                "its %s is not valid JSON: %s", what, error.text);
    FILE_REQUIRE(json_is_object(*object), "its %s is not a JSON object", what);
    return TN_OK;
}

tn_status safetensors_read_json(const input_file *file, uint64_t offset, uint64_t length,
                                const char *what, json_t **object)
{
    length = length <= HEADER_LIMIT ? length : HEADER_LIMIT + 1; /* enough to be refused */
    char *text = malloc(length + 1);
    TRY_ALLOC(text);
    tn_status status = file_read(file, offset, text, length);
    if (status == TN_OK)
        status = parse_json(text, length, what, object);
    free(text);
    return status;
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
    return safetensors_read_json(file, LENGTH_BYTES, length, "header", header);
}

static void parse_type(const char *name, entry *tensor)
{
    for (size_t type = 0; type < TYPE_COUNT; type++)
        if (!strcmp(type_records[type].safetensors, name)) {
            tensor->type = (tn_type)type;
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
    tensor->description = description;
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
    FILE_REQUIRE(elements >= 0,
                 "tensor \"%.200s\" has an impossible shape: %s is negative or too large", name,
                 tn_shape_format(tensor->shape).text);
    FILE_REQUIRE(tensor->end - tensor->begin == elements * (int64_t)tn_type_size(tensor->type),
                 "the offsets of tensor \"%.200s\" do not fit %s%s", name,
                 is_unsigned(tensor->type) ? type_name : tn_type_name(tensor->type),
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

static tn_status read_metadata(safetensors_listing *listing, json_t *metadata)
{
    if (!metadata || json_is_null(metadata))
        return TN_OK;
    FILE_REQUIRE(json_is_object(metadata), "its metadata is not a JSON object");
    for (void *at = json_object_iter(metadata); at; at = json_object_iter_next(metadata, at))
        FILE_REQUIRE(json_is_string(json_object_iter_value(at)),
                     "its metadata \"%.200s\" is not a string", json_object_iter_key(at));
    TRY_ALLOC(!json_object_update(listing->metadata, metadata));
    return TN_OK;
}

/* The only data that listing reads, since a value can make the tensor one that no array holds. */
static tn_status check_range(const input_file *file, uint64_t data_offset, entry *tensor)
{
    int64_t values[1024];
    for (uint64_t at = tensor->begin; at < (uint64_t)tensor->end; at += sizeof values) {
        size_t bytes = tensor->end - at < sizeof values ? tensor->end - at : sizeof values;
        TN_TRY(file_read(file, data_offset + at, values, bytes));
        if (!fit_i64(values, bytes / sizeof *values))
            snprintf(tensor->obstacle, sizeof tensor->obstacle,
                     "holds a U64 above the range of i64");
    }
    return TN_OK;
}

static tn_status add_description(safetensors_listing *listing, const entry *tensor, bool is_shard)
{
    char type[32];
    snprintf(type, sizeof type, "%s",
             json_string_value(json_object_get(tensor->description, "dtype")));
    for (char *letter = type; *letter; letter++)
        *letter = *letter >= 'A' && *letter <= 'Z' ? *letter - 'A' + 'a' : *letter;
    TRY_ALLOC(!json_array_append_new(
        listing->descriptions,
        json_pack("{s:s, s:o, s:O, s:I, s:s*, s:s*}", "name", tensor->name, "type",
                  json_from_text(type, strlen(type)), "shape",
                  json_object_get(tensor->description, "shape"), "bytes",
                  tensor->end - tensor->begin, "shard",
                  is_shard ? listing->archive->files->path : NULL, "unsupported",
                  *tensor->obstacle ? tensor->obstacle : NULL)));
    return TN_OK;
}

static tn_status list_tensor(safetensors_listing *listing, uint64_t data_offset, entry *tensor)
{
    const listed_file *file = listing->archive->files;
    if (!*tensor->obstacle && tensor->type == TN_U64 && !listing->archive->keeps_unsigned)
        TN_TRY(check_range(&file->file, data_offset, tensor));
    if (*tensor->obstacle || is_unsigned(tensor->type))
        TRY_ALLOC(!json_object_set_new(listing->foreign, tensor->name,
                                       *tensor->obstacle ? json_string_nocheck(tensor->obstacle)
                                                         : json_null()));
    if (*tensor->obstacle)
        return TN_OK;
    archive_entry *added;
    TN_TRY(archive_add_entry(listing->archive, tensor->name,
                             archive_type_for(listing->archive, tensor->type), tensor->shape,
                             &added));
    added->stored_type = tensor->type;
    added->file = file;
    added->offset = data_offset + tensor->begin;
    return TN_OK;
}

static tn_status list_tensors(safetensors_listing *listing, json_t *names, json_t *header,
                              uint64_t data_offset, entry *entries)
{
    size_t count = 0;
    const char *name;
    json_t *value;
    TRY_ALLOC(entries);
    json_object_foreach (header, name, value)
        if (strcmp(name, METADATA_KEY) != 0)
            TN_TRY(parse_entry(name, value, &entries[count++]));
    json_object_foreach (names, name, value)
        FILE_REQUIRE(json_object_get(header, name) && strcmp(name, METADATA_KEY) != 0,
                     "it has no tensor \"%.200s\", which the index puts there", name);
    qsort(entries, count, sizeof *entries, by_place);
    TN_TRY(check_places(entries, count, listing->archive->files->file.size - data_offset));
    for (entry *tensor = entries; tensor < entries + count; tensor++) {
        if (names && !json_object_get(names, tensor->name))
            continue;
        TN_TRY(list_tensor(listing, data_offset, tensor));
        if (listing->descriptions)
            TN_TRY(add_description(listing, tensor, names));
    }
    return read_metadata(listing, json_object_get(header, METADATA_KEY));
}

tn_status safetensors_list(safetensors_listing *listing, json_t *names)
{
    json_t *header = NULL;
    uint64_t data_offset = 0;
    tn_status status = read_header(&listing->archive->files->file, &header, &data_offset);
    if (status == TN_OK) {
        entry *entries = calloc(json_object_size(header) + 1, sizeof *entries);
        status = list_tensors(listing, names, header, data_offset, entries);
        free(entries);
    }
    json_decref(header);
    return status;
}
