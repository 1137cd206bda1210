/* What this process holds, as Linux reports it. */
#pragma once

#include "support/test.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

static inline long resident_bytes(void)
{
    char pages[128], *resident;
    FILE *file = fopen("/proc/self/statm", "r");
    if (!file || !fgets(pages, sizeof pages, file))
        fail_at(__FILE__, __LINE__);
    fclose(file);
    strtol(pages, &resident, 10);
    return strtol(resident, NULL, 10) * sysconf(_SC_PAGESIZE);
}

static inline long count_entries(const char *path)
{
    DIR *folder = opendir(path);
    if (!folder)
        fail_at(__FILE__, __LINE__);
    long count = 0;
    for (struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

static inline long count_files(void)
{
    return count_entries("/proc/self/fd");
}

static inline long count_threads(void)
{
    return count_entries("/proc/self/task");
}
