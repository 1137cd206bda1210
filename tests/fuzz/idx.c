/* Fuzzes the reading of IDX files. A changed gzip file hardly ever passes its checksum, so each
 * input is also gzipped here, which must make no difference. */
#include "fuzz.h"

#include <stdlib.h>

#define ZLIB_CONST
#include <zlib.h>

enum { GZIP_WINDOW = 16 + 9, GZIP_BEST_RATIO = 1032 };

void set_up_target(void)
{
}

static const char *put_gzipped(const uint8_t *data, size_t size)
{
    z_stream stream = {.next_in = data, .avail_in = (uInt)size};
    MUST(deflateInit2(&stream, 1, Z_DEFLATED, GZIP_WINDOW, 1, Z_DEFAULT_STRATEGY) == Z_OK);
    stream.avail_out = (uInt)deflateBound(&stream, size);
    uint8_t *packed = stream.next_out = malloc(stream.avail_out);
    MUST(deflate(&stream, Z_FINISH) == Z_STREAM_END);
    const char *path = put_file("input.gz", packed, stream.total_out);
    deflateEnd(&stream);
    free(packed);
    return path;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    bool is_read =
        read_tensors(tn_archive_read_idx, put_file("input", data, size), GZIP_BEST_RATIO * size);
    if (size && data[0] == 0)
        MUST(read_tensors(tn_archive_read_idx, put_gzipped(data, size), size) == is_read);
    return 0;
}
