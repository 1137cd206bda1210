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

static void the_entries_least_recently_used_make_room(void **state)
{
    char option[64];
    fill(*state);
    long used = count_entries("");
    long bytes = strtol(shell("cat kept/* | wc -c").out, NULL, 10);
    /* The device's own entries are the oldest, until it uses them again. */
    assert_exits(shell("cd kept && ls >../own && for i in 1 2 3 4 5; do "
                       "name=$(printf %%032d $i).kernel; truncate -s 1M $name; "
                       "touch -d 201$i-01-01 $name; done; "
                       "truncate -s 9M notes.kernel; touch -d 1999-01-01 notes.kernel"),
                 0);
    assert_computes_with_cache(*state, "kept");
    assert_true(bytes < 200000);
    snprintf(option, sizeof option, "%s:group_size=16:cache_size=3M", (const char *)*state);
    assert_computes_with_cache(option, "kept");
    assert_exits(shell("cd kept && xargs ls <../own && ls notes.kernel"), 0);
    assert_string_equal(shell("cd kept && ls 00000000* | cut -c 32").out, "4\n5\n");

    long entries = count_entries("! -name 'notes*'");
    assert_true(entries > used + 2);
    outcome run = assert_exits(shell("tenon cache --json --device vulkan:cache=kept,cpu"), 0);
    assert_true(number_field(run.json, "entries") == (double)entries);
    assert_true(number_field(run.json, "bytes") > 2 << 20);
    run = assert_exits(shell("TENON_DEVICE=opencl:cache=kept tenon cache --clear"), 0);
    assert_contains(run.out, "kept: 0 B in 0 entries");
    assert_string_equal(shell("ls kept").out, "notes.kernel\n");
}

static void the_command_finds_the_usual_folder(void **state)
{
    (void)state;
    assert_contains(assert_exits(shell("XDG_CACHE_HOME= HOME=/no/one tenon cache"), 0).out,
                    "/no/one/.cache/tenon: 0 B");
    assert_contains(assert_exits(shell("tenon cache --device vulkan:cache=off"), 1).err, "off");
    assert_contains(assert_exits(shell("touch tenon; XDG_CACHE_HOME=$PWD tenon cache"), 1).err,
                    "Not a directory");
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
        ON_BOTH(the_entries_least_recently_used_make_room),
        cmocka_unit_test(the_command_finds_the_usual_folder),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
