/* Starts a fuzz target, and checks what all of them expect. */
#include "fuzz.h"

#include "support/command.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    (void)argc, (void)argv;
    /* Only this build's plugins can be found. */
    unsetenv("TENON_PLUGIN_PATH");
    unsetenv("TENON_DEVICE");
    set_up_target();
    return 0;
}

void broken(const char *condition, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\nThe last reason: %s\n", file, line, condition,
            tn_last_error());
    abort();
}

/* Not with O_TRUNC, after which a file system may write the file to the disk on closing. */
const char *put_file(const char *name, const void *data, size_t size)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), name);
    int file = open(path, O_WRONLY | O_CREAT, 0600);
    MUST(file >= 0);
    MUST(write(file, data, size) == (ssize_t)size && ftruncate(file, (off_t)size) == 0);
    close(file);
    return path;
}

bool succeeds(tn_status status)
{
    MUST(status == TN_OK || (tn_status_name(status) && *tn_last_error()));
    return status == TN_OK;
}

bool read_tensors(tensor_reader *read, const char *path, size_t most_bytes)
{
    tn_archive *archive;
    MUST(tn_archive_new(&archive) == TN_OK);
    tn_status status = read(archive, "x", path);
    bool is_refused =
        status == TN_BAD_FILE || (status != TN_OK && strstr(tn_last_error(), "shard"));
    MUST(status == TN_OK ||
         (is_refused && strstr(tn_last_error(), path) && !tn_archive_count(archive)));
    size_t total = 0;
    for (size_t i = 0; i < tn_archive_count(archive); i++) {
        tn_array array = {.size = sizeof array}, found = array;
        MUST(tn_archive_at(archive, i, &array) == TN_OK);
        MUST(tn_archive_find(archive, array.name, &found) == TN_OK && found.data == array.data);
        int64_t count = tn_shape_elements(array.shape);
        MUST(count >= 0 && array.bytes == (uint64_t)count * tn_type_size(array.type));
        memset(array.data, 0, array.bytes);
        total += array.bytes;
    }
    MUST(total <= most_bytes);
    tn_archive_free(archive);
    return status == TN_OK;
}
