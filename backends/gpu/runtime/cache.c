/* The kernel cache: a file for each entry, named for its key. A file is the data followed by a hash
 * of key and data, and appears by renaming, so a reader sees all of it or can tell that it does
 * not. */
#include "cache.h"
#include "cache_folder.h"

#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

enum { LARGEST_ENTRY = 1 << 28 };

/* Part of every key: change it with the layout of a file or of what a driver keeps in one. */
static const char format_version[] = "tenon kernel cache 2";

static gpu_hash hash_bytes(gpu_hash before, const void *bytes, size_t count)
{
    XXH128_hash_t own = XXH3_128bits(bytes, count);
    uint64_t both[] = {before.low, before.high, own.low64, own.high64};
    XXH128_hash_t chained = XXH3_128bits(both, sizeof both);
    return (gpu_hash){chained.low64, chained.high64};
}

gpu_hash gpu_hash_text(gpu_hash before, const char *text)
{
    return hash_bytes(before, text, strlen(text));
}

void gpu_cache_open(gpu_cache *cache, const char *folder, uint64_t limit)
{
    cache->folder = gpu_cache_folder(folder);
    cache->limit = limit ? limit : GPU_CACHE_USUAL_LIMIT;
}

void gpu_cache_identify(gpu_cache *cache, gpu_hash identity)
{
    cache->identity = gpu_hash_text(identity, format_version);
}

void gpu_cache_close(gpu_cache *cache)
{
    free(cache->folder);
}

static bool locate(const gpu_cache *cache, gpu_hash source, gpu_hash *key, char path[PATH_MAX])
{
    if (!cache->folder)
        return false;
    *key = hash_bytes(cache->identity, &source, sizeof source);
    int length = snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 GPU_CACHE_SUFFIX,
                          cache->folder, key->high, key->low);
    return length > 0 && length < PATH_MAX;
}

static void *read_entry(FILE *file, gpu_hash key, size_t *size)
{
    struct stat status;
    gpu_hash seal;
    if (fstat(fileno(file), &status) != 0 || status.st_size <= (off_t)sizeof seal ||
        status.st_size > LARGEST_ENTRY)
        return NULL;
    *size = (size_t)status.st_size - sizeof seal;
    void *data = malloc(*size);
    if (data && fread(data, *size, 1, file) == 1 && fread(&seal, sizeof seal, 1, file) == 1 &&
        gpu_hash_equal(seal, hash_bytes(key, data, *size)))
        return data;
    free(data);
    return NULL;
}

void *gpu_cache_load(const gpu_cache *cache, gpu_hash source, size_t *size)
{
    gpu_hash key;
    char path[PATH_MAX];
    FILE *file = locate(cache, source, &key, path) ? fopen(path, "rbe") : NULL;
    if (!file)
        return NULL;
    void *data = read_entry(file, key, size);
    /* Reading alone marks no use where the file system is mounted with relatime or noatime. */
    futimens(fileno(file), (struct timespec[]){{.tv_nsec = UTIME_NOW}, {.tv_nsec = UTIME_OMIT}});
    fclose(file);
    return data;
}

/* A failure shows when the file is created. Entries are run as code, so the folders are private. */
static void make_parents(char *path)
{
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, S_IRWXU);
        *slash = '/';
    }
}

bool gpu_replace_file(char *path, const void *data, size_t size, const gpu_hash *seal)
{
    char draft[PATH_MAX + sizeof ".XXXXXX"];
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    make_parents(path);
    int file = mkostemp(draft, O_CLOEXEC);
    bool whole = file >= 0 && write(file, data, size) == (ssize_t)size &&
                 (!seal || write(file, seal, sizeof *seal) == (ssize_t)sizeof *seal);
    whole = file >= 0 && close(file) == 0 && whole && rename(draft, path) == 0;
    if (!whole && file >= 0)
        unlink(draft);
    return whole;
}

void gpu_cache_store(gpu_cache *cache, gpu_hash source, const void *data, size_t size)
{
    gpu_hash key;
    char path[PATH_MAX];
    if (!locate(cache, source, &key, path))
        return;
    gpu_hash seal = hash_bytes(key, data, size);
    gpu_replace_file(path, data, size, &seal);
    /* Listing the folder is slow, so it is done only for the first entry and whenever the room that
     * it made is used up. */
    uint64_t room = cache->limit / 16 + 1, bytes = size + sizeof seal;
    uint64_t before = atomic_fetch_add(&cache->stored, bytes);
    if (before == 0 || before / room != (before + bytes) / room)
        gpu_cache_trim(cache->folder, cache->limit - room, &(gpu_cache_usage){0});
}
