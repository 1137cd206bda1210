/* Finds NVIDIA's libraries: where the system's loader looks, in a toolkit, or in NVIDIA's wheels.
 */
#include "libraries.h"

#include "base/check.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

nvidia_calls nvidia;

typedef struct symbol {
    const char *name;
    void *place;
} symbol;

/* cuda.h gives many calls a version by a macro, which is expanded on the way to the text. */
#define TEXT_OF(name) #name
#define SYMBOL(name) {TEXT_OF(name), (void *)&nvidia.name},
#define WITH_MAJOR(start, major) start TEXT_OF(major)

typedef struct library {
    const char *file, *remedy;
    const symbol *symbols; /* up to one without a name */
    bool was_tried;
    char problem[256];
} library;

#define FROM_TOOLKIT "install the CUDA toolkit, or `pip install tenon-ml[cuda]`"
static library libraries[] = {
    [CUDA_DRIVER] = {"libcuda.so.1", "install NVIDIA's driver",
                     .symbols = (const symbol[]){EACH_DRIVER_CALL(SYMBOL){0}}},
    [CUDA_COMPILER] = {WITH_MAJOR("libnvrtc.so.", CUBLAS_VER_MAJOR), FROM_TOOLKIT,
                       .symbols = (const symbol[]){EACH_COMPILER_CALL(SYMBOL){0}}},
    [CUDA_BLAS] = {WITH_MAJOR("libcublasLt.so.", CUBLAS_VER_MAJOR), FROM_TOOLKIT,
                   .symbols = (const symbol[]){EACH_BLAS_CALL(SYMBOL){0}}},
};

/* Opens the first match of `pattern` below a folder, whose own name is no pattern. */
static void *open_below(const char *folder, const char *pattern, const char *file)
{
    char path[2 * PATH_MAX], *end = path;
    if (!folder || folder[0] != '/' || strlen(folder) > PATH_MAX / 2)
        return NULL;
    for (; *folder; *end++ = *folder++)
        if (strchr("\\*?[", *folder))
            *end++ = '\\';
    snprintf(end, PATH_MAX, "/%s/%s", pattern, file);
    glob_t found;
    void *handle = NULL;
    if (glob(path, 0, NULL, &found) == 0)
        for (size_t i = 0; !handle && i < found.gl_pathc; i++)
            handle = dlopen(found.gl_pathv[i], RTLD_LAZY);
    globfree(&found);
    return handle;
}

/* In a wheel the plugin lies a few folders below the one that NVIDIA's are installed into. */
static void *open_beside_plugin(const char *file)
{
    Dl_info own;
    char *folder = dladdr(&nvidia, &own) ? realpath(own.dli_fname, NULL) : NULL;
    char *packages = folder ? strstr(folder, "-packages/") : NULL;
    if (packages)
        packages[strlen("-packages")] = '\0';
    void *handle = packages ? open_below(folder, "nvidia/*/lib", file) : NULL;
    free(folder);
    return handle;
}

static void *open_library(const char *file)
{
    const struct {
        const char *folder, *pattern;
    } places[] = {
        {secure_getenv("CUDA_HOME"), "lib*"},
        {secure_getenv("CUDA_PATH"), "lib*"},
        {secure_getenv("VIRTUAL_ENV"), "lib/python*/site-packages/nvidia/*/lib"},
        {"/usr/local", "cuda*/lib64"},
    };
    void *handle = open_beside_plugin(file);
    handle = handle ? handle : dlopen(file, RTLD_LAZY);
    for (size_t i = 0; !handle && i < COUNT_OF(places); i++)
        handle = open_below(places[i].folder, places[i].pattern, file);
    return handle;
}

/* NVRTC opens a second library by name while it compiles, which a wheel has beside the first. */
static void open_builtins(void)
{
    Dl_info compiler;
    char *folder =
        dladdr((void *)nvidia.nvrtcVersion, &compiler) ? realpath(compiler.dli_fname, NULL) : NULL;
    if (folder) {
        *strrchr(folder, '/') = '\0';
        open_below(folder, ".", "libnvrtc-builtins.so.*");
    }
    free(folder);
}

static void load(library *wanted)
{
    /* A toolkit has only a stub of the driver. */
    void *handle = wanted == &libraries[CUDA_DRIVER] ? dlopen(wanted->file, RTLD_LAZY)
                                                     : open_library(wanted->file);
    if (!handle) {
        snprintf(wanted->problem, sizeof wanted->problem, "%s was not found: %s", wanted->file,
                 wanted->remedy);
        return;
    }
    for (const symbol *each = wanted->symbols; each->name; each++) {
        void *address = dlsym(handle, each->name);
        memcpy(each->place, (const void *)&address, sizeof address);
        if (!address)
            snprintf(wanted->problem, sizeof wanted->problem, "%s is too old: it lacks %s",
                     wanted->file, each->name);
    }
    if (wanted == &libraries[CUDA_COMPILER] && !wanted->problem[0])
        open_builtins();
}

const char *cuda_load_library(cuda_library which)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    library *wanted = &libraries[which];
    pthread_mutex_lock(&lock);
    if (!wanted->was_tried)
        load(wanted);
    wanted->was_tried = true;
    pthread_mutex_unlock(&lock);
    return wanted->problem[0] ? wanted->problem : NULL;
}
