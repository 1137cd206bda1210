/* Reading regular files, and replacing them atomically. */
#include "formats/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "formats/archive.h"
#include "formats/fail.h"

static tn_status system_failure(const char *action)
{
    if (errno == ENOENT)
        return FAIL(TN_NOT_FOUND, "cannot %s: %m", action);
    return FAIL(TN_IO_ERROR, "cannot %s: %m", action);
}

static tn_status measure(input_file *file)
{
    struct stat about;
    if (fstat(file->descriptor, &about))
        return system_failure("read");
    FILE_REQUIRE(!S_ISDIR(about.st_mode), "this is a folder, not a file");
    FILE_REQUIRE(S_ISREG(about.st_mode), "this is a pipe or a device, not a regular file");
    FILE_REQUIRE(about.st_size > 0, "the file is empty");
    *file = (input_file){file->descriptor, (uint64_t)about.st_size, about.st_dev, about.st_ino};
    return TN_OK;
}

tn_status file_open(const char *path, input_file *file)
{
    /* Without O_NONBLOCK a named pipe would wait for a writer before it could be refused. */
    *file = (input_file){.descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK)};
    if (file->descriptor < 0)
        return system_failure("open");
    tn_status status = measure(file);
    if (status != TN_OK) {
        close(file->descriptor);
        file->descriptor = -1;
    }
    return status;
}

static bool lies_beside(const char *real_file, const char *other_file)
{
    char copy[PATH_MAX], folder[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", other_file);
    if (!realpath(dirname(copy), folder))
        return false;
    size_t length = strcmp(folder, "/") ? strlen(folder) : 0;
    return !strncmp(real_file, folder, length) && real_file[length] == '/';
}

static bool climbs(const char *location)
{
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && !strncmp(part, "..", 2))
            return true;
        part += length;
    }
    return false;
}

/* Links are followed only into the first file's folder. Model caches make both files links into one
 * store, so the folder that the first really lies in counts too. */
tn_status file_open_beside(const char *first, const char *location, const char *what,
                           input_file *file)
{
    FILE_REQUIRE(*location != '/' && !climbs(location), "it is outside %s's folder", what);
    const char *slash = strrchr(first, '/');
    int folder_length = slash ? (int)(slash + 1 - first) : 0;
    char path[PATH_MAX], resolved[PATH_MAX], real_first[PATH_MAX];
    FILE_REQUIRE(snprintf(path, sizeof path, "%.*s%s", folder_length, first, location) < PATH_MAX,
                 "its name is too long");
    FAIL_UNLESS(realpath(path, resolved), TN_NOT_FOUND, "cannot open: %m");
    FILE_REQUIRE(lies_beside(resolved, first) ||
                     (realpath(first, real_first) && lies_beside(resolved, real_first)),
                 "it is a link that leads outside %s's folder", what);
    return file_open(resolved, file);
}

tn_status file_read(const input_file *file, uint64_t offset, void *data, size_t bytes)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got =
            pread(file->descriptor, (char *)data + done, bytes - done, (off_t)(offset + done));
        if (got < 0 && errno != EINTR)
            return system_failure("read");
        FILE_REQUIRE(got != 0, "the file is cut short");
        done += got > 0 ? (size_t)got : 0;
    }
    return TN_OK;
}

typedef struct signature {
    const char *start, *what;
} signature;

static tn_status refuse_any(const input_file *file, const char *wanted, const signature *list)
{
    char start[32] = {0};
    TN_TRY(file_read(file, 0, start, file->size < sizeof start ? file->size : sizeof start));
    for (; list->start; list++)
        FILE_REQUIRE(strncasecmp(start, list->start, strlen(list->start)) != 0,
                     "this is %s, not %s", list->what, wanted);
    return TN_OK;
}

tn_status file_refuse_placeholder(const input_file *file, const char *wanted)
{
    static const signature placeholders[] = {
        {"version https://git-lfs", "a Git LFS pointer (`git lfs pull` fetches its content)"},
        {"/annex/objects/", "a git-annex pointer"},
        {"<!DOCTYPE", "a web page"},
        {"<html", "a web page"},
        {0},
    };
    return refuse_any(file, wanted, placeholders);
}

tn_status file_refuse_lookalike(const input_file *file, const char *wanted)
{
    static const signature formats[] = {
        {"PK\3\4", "a zip archive (as .npz, .pt and .pth files are)"},
        {"\x1f\x8b\x08", "compressed with gzip"},
        {"\x28\xb5\x2f\xfd", "compressed with zstd"},
        {"\x93NUMPY", "an npy file"},
        {0},
    };
    TN_TRY(file_refuse_placeholder(file, wanted));
    return refuse_any(file, wanted, formats);
}

tn_status file_read_into(tn_archive *archive, const char *name, const char *path,
                         file_reader *reader)
{
    REQUIRE(archive && name && path, "reading a file needs an archive, a name and a path");
    input_file file;
    TN_TRY(in_file(path, file_open(path, &file)));
    size_t count = archive->count;
    tn_status status = reader(archive, name, &file);
    close(file.descriptor);
    if (status != TN_OK)
        archive_truncate(archive, count);
    return in_file(path, status);
}

static tn_status write_and_close(FILE *stream, bool durable, file_writer *writer,
                                 const void *content)
{
    tn_status status = writer(stream, content);
    if (status == TN_OK && (fflush(stream) || ferror(stream) || (durable && fsync(fileno(stream)))))
        status = system_failure("write");
    if (fclose(stream) && status == TN_OK)
        status = system_failure("write");
    return status;
}

/* Beside the target, since a rename cannot cross file systems. */
static FILE *create_temporary(const char *folder, char *path, size_t capacity)
{
    static atomic_uint serial;
    FILE *stream;
    do {
        snprintf(path, capacity, "%s/.tenon-%ld-%u.tmp", folder, (long)getpid(), serial++);
        stream = fopen(path, "wbxe");
    } while (!stream && errno == EEXIST);
    return stream;
}

/* Makes a rename survive a power cut, on the file systems that can. */
static void flush_folder(const char *folder)
{
    int descriptor = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

static tn_status replace_regular(const char *target, const struct stat *old, file_writer *writer,
                                 const void *content)
{
    char copy[PATH_MAX], temporary[PATH_MAX + 64];
    REQUIRE(snprintf(copy, sizeof copy, "%s", target) < PATH_MAX, "the path is too long");
    const char *folder = dirname(copy);
    FILE *stream = create_temporary(folder, temporary, sizeof temporary);
    if (!stream)
        return system_failure("write");
    if (old)
        fchmod(fileno(stream), old->st_mode & 0777);
    tn_status status = write_and_close(stream, true, writer, content);
    if (status == TN_OK && rename(temporary, target))
        status = system_failure("write");
    if (status == TN_OK)
        flush_folder(folder);
    else
        unlink(temporary);
    return status;
}

tn_status file_replace(const char *path, file_writer *writer, const void *content)
{
    struct stat old;
    if (stat(path, &old))
        return replace_regular(path, NULL, writer, content);
    if (S_ISREG(old.st_mode)) {
        char target[PATH_MAX]; /* a symbolic link stays one */
        if (!realpath(path, target) || access(target, W_OK))
            return system_failure("write");
        return replace_regular(target, &old, writer, content);
    }
    /* A pipe or a device has no content to keep, and must not be renamed over. */
    FILE *stream = fopen(path, "wbe");
    return stream ? write_and_close(stream, false, writer, content) : system_failure("write");
}

tn_status file_write_chunk(void *stream, uint64_t offset, const void *data, size_t bytes)
{
    (void)offset;
    return !bytes || fwrite(data, 1, bytes, stream) == bytes ? TN_OK : system_failure("write");
}

typedef struct byte_range {
    const void *data;
    size_t bytes;
} byte_range;

static tn_status write_bytes(FILE *stream, const void *content)
{
    const byte_range *range = content;
    return file_write_chunk(stream, 0, range->data, range->bytes);
}

tn_status tn_file_write(const char *path, const void *data, size_t bytes)
{
    REQUIRE(path && (data || !bytes), "tn_file_write needs a path and data");
    return in_file(path, file_replace(path, write_bytes, &(byte_range){data, bytes}));
}

void swap_bytes(void *data, size_t bytes, size_t element_size)
{
    if (element_size == 1)
        return;
    for (uint8_t *element = data; element < (uint8_t *)data + bytes; element += element_size)
        for (size_t low = 0, high = element_size - 1; low < high; low++, high--) {
            uint8_t byte = element[low];
            element[low] = element[high];
            element[high] = byte;
        }
}
