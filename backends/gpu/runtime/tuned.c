/* Reads and writes the choices that were kept for a device. */
#include "tuned.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

enum { LONGEST_TEXT = 1024 };

/* A line that this version cannot read costs only speed, so it is passed over. */
static void read_file(const char *path, gpu_choices *choices)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    for (char line[LONGEST_TEXT], key[32], value[32]; fgets(line, sizeof line, file);) {
        gpu_choices read = {0};
        const char *start = line + (strncmp(line, "\xef\xbb\xbf", 3) == 0 ? 3 : 0);
        if (sscanf(start, " %1s", key) != 1 || key[0] == '#')
            continue;
        if (sscanf(start, " %31[^= \t] = %31s", key, value) != 2 ||
            gpu_parse_choice(&(tn_option){key, value}, &read) != TN_OK)
            gpu_host->log(TN_LOG_WARNING, "%s: passing over a line that is no known choice", path);
        for (size_t i = 0; i < GPU_CHOICE_COUNT; i++)
            if (!choices->of[i])
                choices->of[i] = read.of[i];
    }
    fclose(file);
}

static bool write_file(char *path, const char *device, gpu_choices choices)
{
    char text[LONGEST_TEXT];
    int length = snprintf(text, sizeof text, "# %.300s\n", device);
    for (size_t i = 0; i < GPU_CHOICE_COUNT; i++)
        if (choices.of[i])
            length +=
                snprintf(text + length, sizeof text - (size_t)length, "%s=%s\n",
                         gpu_choice_rows[i].key, gpu_choice_rows[i].values[choices.of[i] - 1]);
    return gpu_replace_file(path, text, (size_t)length, NULL);
}

tn_status gpu_apply_tuned(const gpu_cache *cache, const char *device, gpu_family family,
                          gpu_options *options)
{
    bool writes = options->tuning == GPU_TUNING_KEEP || options->tuning == GPU_TUNING_RESET;
    if (!cache->folder && writes)
        return gpu_host->fail(TN_BAD_ARGUMENT,
                              "tuning is kept beside the kernel cache, which is off");
    if (!cache->folder || options->tuning == GPU_TUNING_OFF)
        return TN_OK;
    /* Neither the driver's version nor Tenon's is in the name, so that upgrades keep the file. */
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%016" PRIx64 "-%s.tuning", cache->folder,
             gpu_hash_text((gpu_hash){0}, device).low, gpu_family_names[family]);
    bool done = true;
    if (options->tuning == GPU_TUNING_RESET)
        done = unlink(path) == 0 || errno == ENOENT;
    else
        read_file(path, &options->choices);
    if (options->tuning == GPU_TUNING_KEEP)
        done = write_file(path, device, options->choices);
    return done ? TN_OK : gpu_host->fail(TN_IO_ERROR, "%s: %s", path, strerror(errno));
}
