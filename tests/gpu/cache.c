/* The kernel cache on disk: it is used, and nothing that happens to it changes a result. */
#include "support.h"
#include "support/command.h"

#include <stdio.h>

static const char *self;

/* Fills the folder `kept`, and dates its entries back so that a rewritten one stands out. */
static void fill(const char *driver)
{
    assert_exits(shell("rm -rf kept"), 0);
    assert_computes_with_cache(driver, "kept");
    assert_exits(shell("touch -c -d 2001-01-01 kept/* && ls kept/*.kernel"), 0);
}

static long count_entries(const char *condition)
{
    return strtol(shell("find kept -type f %s | wc -l", condition).out, NULL, 10);
}

static void a_warm_cache_builds_nothing(void **state)
{
    fill(*state);
    assert_computes_with_cache(*state, "kept");
    assert_int_equal(count_entries("-mtime -1"), 0);
}

static void damaged_entries_are_built_again(void **state)
{
    static const char *const damages[] = {
        "truncate -s -1 $entry",
        "truncate -s 0 $entry",
        "printf '\\377\\376' | dd of=$entry bs=1 seek=10 conv=notrunc",
        /* A sound entry, but of another kernel. */
        "cp \"$(ls other/* | head -n 1)\" $entry",
    };
    char lowered[64];
    snprintf(lowered, sizeof lowered, "%s:group_size=16", (const char *)*state);
    assert_exits(shell("rm -rf other"), 0);
    assert_computes_with_cache(lowered, "other");
    fill(*state);
    long entries = count_entries("");
    for (size_t i = 0; i < COUNT_OF(damages); i++) {
        assert_exits(
            shell("for entry in kept/*; do %s; done; touch -d 2001-01-01 kept/*", damages[i]), 0);
        assert_computes_with_cache(*state, "kept");
        assert_int_equal(count_entries("-mtime -1"), entries);
        assert_int_equal(count_entries(""), entries);
    }
}

static void a_cache_that_cannot_be_written_is_skipped(void **state)
{
    /* Permissions do not stop root, but a file in the way stops everyone. */
    assert_exits(shell("touch blocked && mkdir -p -m 500 locked"), 0);
    assert_computes_with_cache(*state, "blocked/cache");
    assert_computes_with_cache(*state, "locked");
}

static void processes_may_write_at_once(void **state)
{
    const char *driver = *state;
    tn_close(open_or_skip(driver, 0));
    assert_exits(shell("rm -rf kept; export CMOCKA_TEST_ABORT=1; '%s' %s & other=$!; "
                       "'%s' %s && wait $other && touch -c -d 2001-01-01 kept/*",
                       self, driver, self, driver),
                 0);
    assert_true(count_entries("") > 0);
    assert_int_equal(count_entries("! -name '*.kernel'"), 0);
    assert_computes_with_cache(driver, "kept");
    assert_int_equal(count_entries("-mtime -1"), 0);
}

int main(int count, char **arguments)
{
    self = arguments[0];
    if (count == 2) {
        rig test = rig_open(arguments[1], ":cache=kept");
        assert_computes(&test);
        rig_close(&test);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        ON_BOTH(a_warm_cache_builds_nothing),
        ON_BOTH(damaged_entries_are_built_again),
        ON_BOTH(a_cache_that_cannot_be_written_is_skipped),
        ON_BOTH(processes_may_write_at_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
