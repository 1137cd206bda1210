/* Reading IDX files, the format of MNIST, plain or gzipped. */
#include <endian.h>
#include <fcntl.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "formats/fail.h"
#include "formats/file.h"

enum {
    DEFLATE_BEST_RATIO = 1032,
    /* Beyond this size, data must be no more compressible than images are by far. */
    ANY_RATIO_MIB = 256,
    MOST_RATIO = 32,
};

static const struct {
    uint8_t code;
    tn_type type;
} idx_types[] = {{0x08, TN_U8},  {0x09, TN_I8},  {0x0b, TN_I16},
                 {0x0c, TN_I32}, {0x0d, TN_F32}, {0x0e, TN_F64}};

static tn_status check_stream(gzFile stream)
{
    int code;
    gzerror(stream, &code);
    FAIL_UNLESS(code != Z_ERRNO, TN_IO_ERROR, "cannot read: %m");
    TRY_ALLOC(code != Z_MEM_ERROR);
    FILE_REQUIRE(code != Z_BUF_ERROR, "the file is cut short");
    FILE_REQUIRE(code == Z_OK, "the compressed data is damaged");
    return TN_OK;
}

static tn_status read_exactly(gzFile stream, void *data, size_t bytes)
{
    size_t got = gzfread(data, 1, bytes, stream);
    TN_TRY(check_stream(stream));
    FILE_REQUIRE(got == bytes, "the file is cut short");
    return TN_OK;
}

static tn_status read_header(gzFile stream, const input_file *file, tn_type *type, tn_shape *shape)
{
    uint8_t magic[4];
    TN_TRY(read_exactly(stream, magic, sizeof magic));
    size_t known = 0;
    while (known < COUNT_OF(idx_types) && idx_types[known].code != magic[2])
        known++;
    if (magic[0] || magic[1] || known == COUNT_OF(idx_types)) {
        if (gzdirect(stream))
            TN_TRY(file_refuse_lookalike(file, "an IDX file"));
        return FAIL(TN_BAD_FILE, "this is not an IDX file");
    }
    FILE_REQUIRE(magic[3] <= TN_MAX_RANK, "it has %d axes, and the limit is %d", magic[3],
                 TN_MAX_RANK);
    *type = idx_types[known].type;
    *shape = (tn_shape){.rank = magic[3]};
    for (int axis = 0; axis < shape->rank; axis++) {
        uint32_t size;
        TN_TRY(read_exactly(stream, &size, sizeof size));
        shape->sizes[axis] = be32toh(size);
    }
    return TN_OK;
}

static tn_status read_stream(tn_archive *archive, const char *name, const input_file *file,
                             gzFile stream)
{
    tn_type type;
    tn_shape shape;
    TN_TRY(read_header(stream, file, &type, &shape));
    int64_t elements = tn_shape_elements(shape);
    uint64_t bytes = (uint64_t)elements * tn_type_size(type);
    FILE_REQUIRE(elements >= 0, "the shape %s is too large", tn_shape_format(shape).text);
    FILE_REQUIRE(bytes / (gzdirect(stream) ? 1 : DEFLATE_BEST_RATIO) <= file->size,
                 "the file is cut short: its %" PRIu64 " bytes cannot hold %s%s", file->size,
                 tn_type_name(type), tn_shape_format(shape).text);
    FILE_REQUIRE(bytes <= ANY_RATIO_MIB << 20 || bytes / MOST_RATIO <= file->size,
                 "its %s%s is over %d MiB and over %d times the file's size; unpack it first",
                 tn_type_name(type), tn_shape_format(shape).text, ANY_RATIO_MIB, MOST_RATIO);
    void *data;
    TN_TRY(tn_archive_add(archive, name, type, shape, &data));
    TN_TRY(read_exactly(stream, data, bytes));
    swap_bytes(data, bytes, tn_type_size(type));

    /* Reading past the end also makes zlib compare the checksum. */
    uint8_t extra;
    size_t more = gzfread(&extra, 1, 1, stream);
    TN_TRY(check_stream(stream));
    FILE_REQUIRE(!more, "it holds more data than its header's %s%s", tn_type_name(type),
                 tn_shape_format(shape).text);
    return TN_OK;
}

static tn_status read_idx(tn_archive *archive, const char *name, const input_file *file)
{
    int descriptor = fcntl(file->descriptor, F_DUPFD_CLOEXEC, 0);
    FAIL_UNLESS(descriptor >= 0, TN_IO_ERROR, "cannot open: %m");
    gzFile stream = gzdopen(descriptor, "rb");
    if (!stream)
        close(descriptor);
    TRY_ALLOC(stream);
    gzbuffer(stream, 1 << 18);
    tn_status status = read_stream(archive, name, file, stream);
    gzclose(stream);
    return status;
}

tn_status tn_archive_read_idx(tn_archive *archive, const char *name, const char *path)
{
    return file_read_into(archive, name, path, read_idx);
}
