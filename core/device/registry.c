/* The plugins that the process knows: loading their files and finding them by name. Nothing is ever
 * unloaded, because GPU drivers crash when that happens. */
#include "device/registry.h"

#include "base/error.h"
#include "base/float_mode.h"
#include "base/interrupt.h"
#include "base/mutex.h"

#include <dirent.h>
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_PREFIX "tenon-"
#define FILE_SUFFIX ".so"
enum { LONGEST_NAME = 48 };

typedef struct known_plugin {
    struct known_plugin *next;
    tn_plugin_fn *entry;
    const tn_plugin *original;
    bool accepted;
    uint64_t precedence; /* 0 for one that was only found by searching */
    tn_plugin plugin;
    tn_device_table device;
    tn_buffer_table buffer;
    tn_op_table ops;
} known_plugin;

/* Recursive, since a plugin that wraps another looks it up while being opened. */
STATIC_MUTEX(lock, true);
static _Thread_local unsigned lock_depth;
/* Drivers start their threads under this lock, and those inherit the floating-point mode. */
static float_mode holders_float_mode;
static const char *application_path;
static known_plugin *known;
static uint64_t highest_precedence;

tn_status check_open_options(const tn_open_options *options)
{
    if (!options)
        return TN_OK;
    REQUIRE(TN_HAS(options, plugin_path), "the size of the tn_open_options is not set");
    REQUIRE(!(options->flags & ~TN_OPEN_STRICT), "unknown flags %#x in the tn_open_options",
            options->flags);
    return TN_OK;
}

void registry_lock(const tn_open_options *options)
{
    mutex_lock(&lock);
    if (lock_depth++ > 0)
        return;
    application_path = options ? options->plugin_path : NULL;
    float_mode_replace(&holders_float_mode);
}

void registry_unlock(void)
{
    if (--lock_depth == 0)
        float_mode_restore(&holders_float_mode);
    mutex_unlock(&lock);
}

static tn_status find_for_plugin(const char *name, const tn_plugin **plugin)
{
    registry_lock(NULL);
    tn_status status = registry_find(name, plugin);
    registry_unlock();
    return status;
}

static const tn_host host = {.size = sizeof host,
                             .abi_major = TN_ABI_MAJOR,
                             .fail = tn_fail,
                             .log = tn_log_message,
                             .find_plugin = find_for_plugin,
                             .check_interrupt = check_interrupt};

static bool is_name(const char *text, size_t length)
{
    return length > 0 && length <= LONGEST_NAME &&
           strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-_") == length;
}

/* Copies the whole slots that a table of another version shares with ours. */
static void copy_table(void *ours, size_t our_size, const void *theirs, size_t their_size)
{
    size_t shared = their_size < our_size ? their_size : our_size;
    memcpy(ours, theirs, shared - shared % sizeof(void *));
}

static tn_status check_slots(const tn_device_table *device, const tn_buffer_table *buffer)
{
    REQUIRE(device->enumerate, "its device table lacks the required slot enumerate");
    REQUIRE(device->open, "its device table lacks the required slot open");
    REQUIRE(!device->signal == !device->wait, "it has only one of the slots signal and wait");
    REQUIRE(!device->pack == !device->unpack, "it has only one of the slots pack and unpack");
    REQUIRE(!device->record == !device->replay && !device->record == !device->discard,
            "it has only some of the slots record, replay and discard");
    if (!buffer)
        return TN_OK;
    REQUIRE(buffer->alloc, "its buffer table lacks the required slot alloc");
    REQUIRE(buffer->free, "its buffer table lacks the required slot free");
    REQUIRE(buffer->load_from_host, "its buffer table lacks the required slot load_from_host");
    REQUIRE(buffer->write_to_host, "its buffer table lacks the required slot write_to_host");
    REQUIRE(!buffer->alloc_host == !buffer->free_host,
            "it has only one of the slots alloc_host and free_host");
    return TN_OK;
}

static tn_status copy_tables(known_plugin *self)
{
    const tn_plugin *original = self->original;
    REQUIRE(original, "its entry point gave no tables");
    REQUIRE(original->abi_major == TN_ABI_MAJOR,
            "it was built for major version %u of the plugin interface, and this library has %d",
            original->abi_major, TN_ABI_MAJOR);
    tn_plugin *plugin = &self->plugin;
    copy_table(plugin, sizeof *plugin, original, original->size);
    plugin->size = sizeof *plugin;
    REQUIRE(plugin->device, "it has no device table, or its size is not set");
    REQUIRE(plugin->name && is_name(plugin->name, strlen(plugin->name)),
            "its name must be 1 to %d lower-case letters, digits, '-' and '_'", LONGEST_NAME);

    copy_table(&self->device, sizeof self->device, plugin->device, plugin->device->size);
    self->device.size = sizeof self->device;
    plugin->device = &self->device;
    if (plugin->buffer) {
        copy_table(&self->buffer, sizeof self->buffer, plugin->buffer, plugin->buffer->size);
        self->buffer.size = sizeof self->buffer;
        plugin->buffer = &self->buffer;
    }
    if (plugin->ops)
        copy_table(&self->ops, sizeof self->ops, plugin->ops, plugin->ops->size);
    self->ops.size = sizeof self->ops;
    plugin->ops = &self->ops;
    return check_slots(plugin->device, plugin->buffer);
}

static tn_status adopt(tn_plugin_fn *entry, const char *origin, known_plugin **result)
{
    known_plugin *self = known;
    while (self && self->entry != entry)
        self = self->next;
    if (!self) {
        TRY_ALLOC(self = calloc(1, sizeof *self));
        *self = (known_plugin){.next = known, .entry = entry, .original = entry(&host)};
        known = self;
    }
    if (!self->accepted && copy_tables(self) != TN_OK)
        return FAIL(TN_BAD_FILE, "%s is refused: %s", origin, tn_last_error());
    self->accepted = true;
    *result = self;
    return TN_OK;
}

static tn_status load_file(const char *path, known_plugin **result)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!library) {
        const char *why = dlerror();
        /* A library that it needs is not installed, which is like a missing driver. */
        tn_status status =
            strstr(why, "cannot open shared object file") ? TN_NOT_FOUND : TN_BAD_FILE;
        return FAIL(status, "%s cannot be loaded: %s", path, why);
    }
    tn_plugin_fn *entry;
    *(void **)&entry = dlsym(library, "tenon_plugin");
    if (!entry)
        return FAIL(TN_BAD_FILE, "%s is refused: it does not export tenon_plugin", path);
    return adopt(entry, path, result);
}

static tn_status add_folders(arena *pool, name_list *folders, const char *path)
{
    char *copy = arena_text(pool, path ? path : ""), *rest;
    TRY_ALLOC(copy);
    for (char *folder = strtok_r(copy, ":", &rest); folder; folder = strtok_r(NULL, ":", &rest))
        TRY_ALLOC(LIST_PUSH(pool, *folders, folder));
    return TN_OK;
}

/* The folder tenon/ beside the library, or "". */
static const char *own_folder(void)
{
    static char folder[PATH_MAX + sizeof "tenon"];
    Dl_info library;
    if (!folder[0] && dladdr(&host, &library)) {
        if (realpath(library.dli_fname, folder))
            memcpy(strrchr(folder, '/') + 1, "tenon", sizeof "tenon");
        else
            folder[0] = '\0';
    }
    return folder;
}

static tn_status search_folders(arena *pool, name_list *folders)
{
    TN_TRY(add_folders(pool, folders, application_path));
    TN_TRY(add_folders(pool, folders, secure_getenv("TENON_PLUGIN_PATH")));
    if (*own_folder())
        TRY_ALLOC(LIST_PUSH(pool, *folders, own_folder()));
    return TN_OK;
}

static tn_status add_name(arena *pool, name_list *names, const char *name, size_t length)
{
    for (size_t i = 0; i < names->count; i++)
        if (strlen(names->items[i]) == length && memcmp(names->items[i], name, length) == 0)
            return TN_OK;
    const char *copy = arena_format(pool, "%.*s", (int)length, name);
    TRY_ALLOC(copy && LIST_PUSH(pool, *names, copy));
    return TN_OK;
}

static tn_status add_names_in(arena *pool, name_list *names, const char *folder)
{
    DIR *listing = opendir(folder);
    if (!listing)
        return TN_OK;
    tn_status status = TN_OK;
    for (struct dirent *file; status == TN_OK && (file = readdir(listing));) {
        if (strncmp(file->d_name, FILE_PREFIX, strlen(FILE_PREFIX)) != 0)
            continue;
        const char *name = file->d_name + strlen(FILE_PREFIX);
        size_t length = strcspn(name, ".");
        if (is_name(name, length) && strcmp(name + length, FILE_SUFFIX) == 0)
            status = add_name(pool, names, name, length);
    }
    closedir(listing);
    return status;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

tn_status registry_names(arena *pool, name_list *names)
{
    for (const known_plugin *each = known; each; each = each->next)
        if (each->precedence)
            TN_TRY(add_name(pool, names, each->plugin.name, strlen(each->plugin.name)));
    name_list folders = {0};
    TN_TRY(search_folders(pool, &folders));
    for (size_t i = 0; i < folders.count; i++)
        TN_TRY(add_names_in(pool, names, folders.items[i]));
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return TN_OK;
}

static tn_status refuse_unknown(arena *pool, const char *name)
{
    name_list names = {0};
    TN_TRY(registry_names(pool, &names));
    if (names.count == 0)
        return FAIL(TN_NOT_FOUND, "unknown device \"%.64s\": there are no plugins in %s", name,
                    own_folder());
    tn_fail(TN_NOT_FOUND, "unknown device \"%.64s\"; the known ones are auto", name);
    for (size_t i = 0; i < names.count; i++)
        tn_fail(TN_NOT_FOUND, "%s, %s", tn_last_error(), names.items[i]);
    return TN_NOT_FOUND;
}

static tn_status search(arena *pool, const char *name, known_plugin **result)
{
    name_list folders = {0};
    if (is_name(name, strlen(name)))
        TN_TRY(search_folders(pool, &folders));
    for (size_t i = 0; i < folders.count; i++) {
        char *path = arena_format(pool, "%s/" FILE_PREFIX "%s" FILE_SUFFIX, folders.items[i], name);
        TRY_ALLOC(path);
        if (access(path, F_OK) != 0)
            continue;
        TN_TRY(load_file(path, result));
        if (strcmp((*result)->plugin.name, name) != 0)
            return FAIL(TN_BAD_FILE, "%s is refused: its tables are named \"%s\"", path,
                        (*result)->plugin.name);
        return TN_OK;
    }
    return refuse_unknown(pool, name);
}

tn_status registry_find(const char *name, const tn_plugin **plugin)
{
    known_plugin *found = NULL;
    for (known_plugin *each = known; each; each = each->next)
        if (each->precedence > (found ? found->precedence : 0) &&
            strcmp(each->plugin.name, name) == 0)
            found = each;
    if (!found) {
        arena pool = {0};
        tn_status status = search(&pool, name, &found);
        arena_free(&pool);
        TN_TRY(status);
    }
    *plugin = &found->plugin;
    return TN_OK;
}

/* Ends a call that named a plugin: puts it first and releases the lock. */
static tn_status promote(tn_status status, known_plugin *added, const tn_plugin **plugin)
{
    if (status == TN_OK) {
        added->precedence = ++highest_precedence;
        if (plugin)
            *plugin = &added->plugin;
    }
    registry_unlock();
    return status;
}

tn_status tn_plugin_load(const char *path, const tn_plugin **plugin)
{
    char explicit_path[PATH_MAX];
    REQUIRE(path && strlen(path) + sizeof "./" <= sizeof explicit_path,
            "a plugin's path is missing or too long");
    /* Without a slash, dlopen would search the system's libraries. */
    snprintf(explicit_path, sizeof explicit_path, "%s%s", strchr(path, '/') ? "" : "./", path);
    known_plugin *added = NULL;
    registry_lock(NULL);
    tn_status status = load_file(explicit_path, &added);
    return promote(status, added, plugin);
}

tn_status tn_plugin_register(tn_plugin_fn *entry, const tn_plugin **plugin)
{
    REQUIRE(entry, "a plugin's entry point is NULL");
    known_plugin *added = NULL;
    registry_lock(NULL);
    tn_status status = adopt(entry, "the application's plugin", &added);
    return promote(status, added, plugin);
}
