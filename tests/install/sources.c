/* Tenon built outside the checkout from its latest commit: as a subproject and, under
 * TENON_TEST_FULL, from a git clone and from the dist archive.
 */
#include "kit.h"

/* Quick to build. The parts left out are tested in this build. */
#define LEAN "--buildtype=plain -Dauto_features=disabled"

static void clone_or_skip(const char *folder)
{
    if (shell("test -e \"$SOURCE/.git\"").status != 0) {
        print_message("skipped: this is not a git checkout\n");
        skip();
    }
    /* Whoever runs the tests has chosen to trust this checkout, whoever owns it. */
    assert_exits(shell("printf '[safe]\\ndirectory = *\\n' >gitconfig &&"
                       " GIT_CONFIG_GLOBAL=$PWD/gitconfig git clone -q \"$SOURCE\" %s",
                       folder),
                 0);
}

static void unpack_dist_archive(const char *folder)
{
    assert_exits(shell("rm -rf packed"), 0);
    clone_or_skip("packed");
    assert_exits(
        shell("meson setup packed/build packed " LEAN " &&"
              " meson dist -C packed/build --no-tests && mkdir -p %s &&"
              " tar -xf packed/build/meson-dist/tenon-%s.tar.xz -C %s --strip-components=1",
              folder, tn_version(), folder),
        0);
}

static void archive_works_as_a_subproject(void **state)
{
    (void)state;
    unpack_dist_archive("app/subprojects/tenon");
    unsetenv("LD_LIBRARY_PATH");
    outcome result =
        shell("cd app && cp subprojects/tenon/docs/tutorial/custom_op.c app.c &&"
              " cat >meson.build <<END &&\n"
              "project('app', 'c')\n"
              "tenon = dependency('tenon', allow_fallback: true)\n"
              "executable('app', 'app.c', dependencies: [tenon, dependency('tenon-io')])\n"
              "END\n"
              "meson setup build --force-fallback-for=tenon " LEAN " && meson compile -C build &&"
              " build/app");
    assert_contains(assert_exits(result, 0).out, "matmul on cpu:0");
}

static void install_and_use(const char *source, void **state)
{
    assert_exits(shell("rm -rf moved && meson setup %s/build %s -Dtests=disabled"
                       " --prefix \"$PWD/prefix\" --libdir \"$LIBDIR\" &&"
                       " meson install -C %s/build && rm -rf %s",
                       source, source, source, source),
                 0);
    use_tree("prefix", "moved");
    command_trains(state);
    example_builds_with_pkg_config(state);
    template_builds_passes_and_falls_back(state);
}

static void skip_unless_full(void)
{
    if (getenv("TENON_TEST_FULL"))
        return;
    print_message("skipped: it builds everything again; tools/test --full runs it\n");
    skip();
}

static void clone_installs_and_works(void **state)
{
    skip_unless_full();
    clone_or_skip("clone");
    install_and_use("clone", state);
}

static void archive_installs_and_works(void **state)
{
    skip_unless_full();
    unpack_dist_archive("unpacked");
    install_and_use("unpacked", state);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(archive_works_as_a_subproject),
        cmocka_unit_test(clone_installs_and_works),
        cmocka_unit_test(archive_installs_and_works),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
