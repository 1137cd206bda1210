/* Keeps what a test gives to a parser as a seed for fuzzing, if TENON_TEST_SEEDS names a folder. */
#pragma once

#include "support/test.h"

#include <stdio.h>
#include <unistd.h>

enum { LARGEST_SEED = 8192 };

static inline void keep_seed(const void *data, size_t bytes)
{
    const char *folder = getenv("TENON_TEST_SEEDS");
    if (!folder || bytes > LARGEST_SEED)
        return;
    char *path;
    assert_true(asprintf(&path, "%s/XXXXXX", folder) > 0);
    int file = mkstemp(path);
    assert_int_equal(write(file, data, bytes), bytes);
    close(file);
    free(path);
}

/* `path` is a regular file. */
static inline void keep_seed_file(const char *path)
{
    char data[LARGEST_SEED + 1];
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    keep_seed(data, fread(data, 1, sizeof data, file));
    fclose(file);
}
