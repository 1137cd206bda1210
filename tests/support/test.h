/* What every test includes: cmocka, the library, and assertions about statuses. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/tenon.h>

#define COUNT_OF(array) (sizeof(array) / sizeof(__typeof__((array)[0])))

/* A tensor may have this many elements, but as f64 no machine has room for them. */
#define BEYOND_MEMORY (SIZE_MAX > UINT32_MAX ? INT64_C(1) << 44 : (INT64_C(1) << 29) - 64)

#define assert_ok(call) check_status(call, TN_OK, NULL, __FILE__, __LINE__)
/* The call fails with `status`, and its reason contains `text`. */
#define assert_fails(call, status, text) check_status(call, status, text, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)

static inline _Noreturn void fail_at(const char *file, int line)
{
    _fail(file, line);
    abort(); /* _fail never returns, but is not declared so */
}

/* Nor is cmocka's own, so clang-tidy would follow a null pointer past it. */
#undef assert_non_null
#define assert_non_null(pointer)                                                                   \
    ((pointer) != NULL ? (void)0                                                                   \
                       : (print_error("%s is null\n", #pointer), fail_at(__FILE__, __LINE__)))

static inline void check_contains(const char *text, const char *part, const char *file, int line)
{
    if (strstr(text, part))
        return;
    print_error("\"%s\" is not in \"%s\"\n", part, text);
    fail_at(file, line);
}

static inline void check_status(tn_status actual, tn_status expected, const char *text,
                                const char *file, int line)
{
    if (actual != expected) {
        print_error("expected %s, got %s: %s\n", tn_status_name(expected), tn_status_name(actual),
                    actual ? tn_last_error() : "");
        fail_at(file, line);
    }
    if (text)
        check_contains(tn_last_error(), text, file, line);
}

/* Skips the running test, saying why, if the machine lacks a device. Under TENON_TEST_ALL_BACKENDS,
 * which tools/test sets, the test fails instead. */
static inline tn_context *open_or_skip(const char *devices, uint32_t flags)
{
    tn_context *context = NULL;
    tn_open_options options = {.size = sizeof options, .flags = flags};
    tn_status status = tn_open_with(devices, &options, &context);
    if (status == TN_NOT_FOUND && !getenv("TENON_TEST_ALL_BACKENDS")) {
        print_message("skipped: %s\n", tn_last_error());
        skip();
    }
    assert_ok(status);
    return context;
}
