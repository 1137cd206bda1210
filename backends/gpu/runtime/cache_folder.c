/* Finds, measures and trims the kernel cache's folder. An entry's time of access is its last use.
 */
#include "cache_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

char *gpu_cache_folder(const char *option)
{
    if (option)
        return strcasecmp(option, "off") == 0 ? NULL : strdup(option);
    const char *base = secure_getenv("XDG_CACHE_HOME"), *rest = "tenon";
    if (!base || base[0] != '/') {
        base = secure_getenv("HOME");
        rest = ".cache/tenon";
    }
    char *folder;
    return base && base[0] == '/' && asprintf(&folder, "%s/%s", base, rest) >= 0 ? folder : NULL;
}

typedef struct entry {
    double used;
    uint64_t bytes;
    char name[48];
} entry;

/* The draft that a killed process left behind counts too. */
static bool is_entry(const char *name)
{
    enum { DIGITS = 32 };
    size_t length = strlen(name), whole = DIGITS + strlen(GPU_CACHE_SUFFIX);
    return strspn(name, "0123456789abcdef") == DIGITS &&
           strncmp(name + DIGITS, GPU_CACHE_SUFFIX, whole - DIGITS) == 0 &&
           (length == whole || (length == whole + strlen(".XXXXXX") && name[whole] == '.'));
}

static bool list_entries(DIR *folder, int descriptor, entry **entries, gpu_cache_usage *usage)
{
    size_t room = 0;
    for (const struct dirent *file; (file = readdir(folder));) {
        struct stat status;
        if (!is_entry(file->d_name) ||
            fstatat(descriptor, file->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0)
            continue;
        if (usage->entries == room) {
            room = 2 * room + 256;
            entry *more = reallocarray(*entries, room, sizeof *more);
            if (!more)
                return false;
            *entries = more;
        }
        entry *found = &(*entries)[usage->entries++];
        *found = (entry){(double)status.st_atim.tv_sec + 1e-9 * (double)status.st_atim.tv_nsec,
                         (uint64_t)status.st_size, ""};
        memcpy(found->name, file->d_name, strlen(file->d_name));
        usage->bytes += found->bytes;
    }
    return true;
}

static int by_use(const void *a, const void *b)
{
    double first = ((const entry *)a)->used, second = ((const entry *)b)->used;
    return (first > second) - (first < second);
}

bool gpu_cache_trim(const char *path, uint64_t limit, gpu_cache_usage *left)
{
    *left = (gpu_cache_usage){0};
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT;
    entry *entries = NULL;
    int descriptor = dirfd(folder);
    bool done = descriptor >= 0 && list_entries(folder, descriptor, &entries, left);
    size_t count = entries ? (size_t)left->entries : 0;
    if (count > 0)
        qsort(entries, count, sizeof *entries, by_use);
    for (size_t i = 0; done && i < count && (left->bytes > limit || limit == 0); i++) {
        done = unlinkat(descriptor, entries[i].name, 0) == 0 || errno == ENOENT;
        left->entries -= done;
        left->bytes -= done ? entries[i].bytes : 0;
    }
    int reason = errno;
    free(entries);
    closedir(folder);
    errno = reason;
    return done;
}
