/* The kernel cache: a file for each entry, named for its key. A file is the data followed by a hash
 * of key and data, and appears by renaming, so a reader sees all of it or can tell that it does
 * not. */
#include "cache.h"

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

static char *join(const char *start, const char *end)
{
    char *joined = NULL;
    return asprintf(&joined, "%s%s", start, end) < 0 ? NULL : joined;
}

static char *choose_folder(const char *option)
{
    if (option)
        return strcasecmp(option, "off") == 0 ? NULL : strdup(option);
    const char *base = secure_getenv("XDG_CACHE_HOME");
    if (base && base[0] == '/')
        return join(base, "/tenon");
    const char *home = secure_getenv("HOME");
    return home && home[0] == '/' ? join(home, "/.cache/tenon") : NULL;
}

void gpu_cache_open(gpu_cache *cache, const char *folder)
{
    cache->folder = choose_folder(folder);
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
    int length = snprintf(path, PATH_MAX, "%s/%016" PRIx64 "%016" PRIx64 ".kernel", cache->folder,
                          key->high, key->low);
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
    char *draft = join(path, ".XXXXXX");
    make_parents(path);
    int file = draft ? mkostemp(draft, O_CLOEXEC) : -1;
    bool whole = file >= 0 && write(file, data, size) == (ssize_t)size &&
                 (!seal || write(file, seal, sizeof *seal) == (ssize_t)sizeof *seal);
    whole = file >= 0 && close(file) == 0 && whole && rename(draft, path) == 0;
    if (!whole && file >= 0)
        unlink(draft);
    free(draft);
    return whole;
}

void gpu_cache_store(const gpu_cache *cache, gpu_hash source, const void *data, size_t size)
{
    gpu_hash key;
    char path[PATH_MAX];
    if (!locate(cache, source, &key, path))
        return;
    gpu_hash seal = hash_bytes(key, data, size);
    gpu_replace_file(path, data, size, &seal);
}
