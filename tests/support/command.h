/* Runs the `tenon` program as a user would, for tests that depend on command_dep. */
#pragma once

#include "support/test.h"

#include <jansson.h>

/* What a command did. All of it lasts until the next command is run. */
typedef struct outcome {
    int status;      /* the exit status; above 128 after a signal */
    const char *out; /* standard output */
    const char *err; /* standard error */
    json_t *json;    /* standard output if it is one JSON value, else NULL */
} outcome;

/* Runs a line of shell, in which `tenon` is the program of this build. It starts in a folder that
 * was empty when the test program began and is removed when it ends. */
outcome shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* That folder. */
const char *scratch_folder(void);

/* Shows both streams unless the status is as expected, and passes the outcome on. */
#define assert_exits(result, expected) check_exit(result, expected, __FILE__, __LINE__)
outcome check_exit(outcome result, int expected, const char *file, int line);

/* Fields that must exist with that type. */
const char *text_field(const json_t *object, const char *key);
double number_field(const json_t *object, const char *key);
