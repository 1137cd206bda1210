/* This build, installed and then moved: its interface, and the tutorial done against it. */
#include "kit.h"

#include <math.h>

static int install_and_move(void **state)
{
    (void)state;
    assert_exits(shell("meson install -C \"$BUILD\" --no-rebuild --destdir \"$PWD/staged\""), 0);
    use_tree("staged$PREFIX", "moved");
    return 0;
}

static void libraries_export_only_their_interface(void **state)
{
    (void)state;
    const char *symbols = "cd \"$TREE/$LIBDIR\" && nm -D --defined-only -j";
    assert_contains(assert_exits(shell("%s libtenon.so", symbols), 0).out, "tn_compile");
    assert_string_equal(shell("%s libtenon*.so | grep -v '^tn_'", symbols).out, "");
    assert_string_equal(shell("%s tenon/tenon-*.so | sort -u", symbols).out, "tenon_plugin\n");
    assert_contains(shell("readelf -d \"$TREE/$LIBDIR/libtenon.so\"").out, "[libtenon.so.0]");
}

static void each_header_compiles_alone_as_c_and_cpp(void **state)
{
    (void)state;
    assert_exits(shell("set -e; flags='-Wall -Wextra -Wpedantic -Werror -fsyntax-only'\n"
                       "for header in \"$TREE\"/include/tenon/*.h; do\n"
                       "  echo \"#include <tenon/${header##*/}>\" >alone.c\n"
                       "  paths=$(pkg-config --cflags tenon)\n"
                       "  case $header in */mpi.h)\n"
                       "    paths=\"$paths -DOMPI_SKIP_MPICXX $(pkg-config --cflags tenon-mpi)\"\n"
                       "  esac\n"
                       "  cc -std=c11 $flags $paths alone.c\n"
                       "  c++ -std=c++11 -x c++ $flags $paths alone.c\n"
                       "done"),
                 0);
}

/* A copy of the tree asks for those libraries by names that no machine has. */
static void runs_without_vulkan_opencl_and_mpi(void **state)
{
    (void)state;
    assert_exits(shell("cp -a \"$TREE\" bare && find bare/bin \"bare/$LIBDIR\" -type f -exec sed -i"
                       " 's/libvulkan\\.so/libabsent.so/g; s/libOpenCL\\.so/libAbsent.so/g;"
                       " s/libmpi\\.so/libnil.so/g' {} +"),
                 0);
    outcome result = assert_exits(shell("bare/bin/tenon train mlp --steps 2 --json"), 0);
    assert_string_equal(text_field(result.json, "device"), "cpu:0");
    if (shell("test -f \"$TREE/$LIBDIR/tenon/tenon-vulkan.so\"").status == 0)
        assert_contains(assert_exits(shell("bare/bin/tenon devices"), 0).out, "libabsent.so");
}

/* Builds and checks the plugin, and trains `mlp` on it. */
static json_t *do_tutorial_step(int step)
{
    assert_exits(shell("cc -O2 -shared -fPIC -DSTEP=%d $(pkg-config --cflags tenon)"
                       " \"$SOURCE/docs/tutorial/tutorial.c\" -lm -o tenon-tutorial.so",
                       step),
                 0);
    assert_exits(shell("\"$TENON\" check tenon-tutorial.so"), 0);
    outcome result = shell("TENON_PLUGIN_PATH=$PWD \"$TENON\" bench mlp upload download softmax"
                           " --device tutorial --batch 8 --width 99 --seconds 0 --explain --json");
    return assert_exits(result, 0).json;
}

static json_t *plan_field(const json_t *output, const char *key)
{
    return json_object_get(json_array_get(json_object_get(output, "plans"), 0), key);
}

static void each_tutorial_step_takes_more_of_the_network(void **state)
{
    (void)state;
    json_t *output = do_tutorial_step(2);
    assert_true(count_steps(output, "softmax", "tutorial:0") > 0);
    assert_true(json_number_value(plan_field(output, "copied_bytes")) > 0);

    output = do_tutorial_step(3);
    assert_int_equal(count_steps(output, "matmul", "tutorial:0"), 8);
    assert_int_equal(count_steps(output, "matmul", "cpu:0"), 0);
    double copied = json_number_value(plan_field(output, "copied_bytes"));

    output = do_tutorial_step(4);
    assert_true(count_steps(output, "map", "tutorial:0") > 0);
    assert_true(json_number_value(plan_field(output, "copied_bytes")) < copied / 2);
    int maps = count_steps(output, "map", "tutorial:0");

    output = do_tutorial_step(5);
    assert_true(count_steps(output, "map", "tutorial:0") < maps);
    assert_contains(text_field(json_array_get(plan_field(output, "steps"), 0), "nodes"),
                    "l1 matmul, add, relu");
}

static void custom_op_trains_beside_another_plugin(void **state)
{
    (void)state;
    outcome result = shell("cc \"$SOURCE/docs/tutorial/custom_op.c\" -o custom_op"
                           " $(pkg-config --cflags --libs tenon) -Wl,-rpath,\"$TREE/$LIBDIR\""
                           " && ./custom_op");
    assert_contains(assert_exits(result, 0).out, "custom on cube:0");
    assert_contains(result.out, "matmul on cpu:0");
    assert_contains(result.out, "loss ");
    assert_true(strtod(strstr(result.out, "loss ") + strlen("loss "), NULL) < 1e-3);
}

static void skip_without_the_kit(void)
{
    if (shell("pkg-config --exists tenon-gpu").status == 0)
        return;
    print_message("skipped: this build has no GPU kit\n");
    skip();
}

static void the_kit_defines_only_its_interface(void **state)
{
    (void)state;
    skip_without_the_kit();
    assert_string_equal(
        shell("nm -g --defined-only -j \"$TREE/$LIBDIR/libtenon-gpu.a\" | sort").out,
        "tn_gpu_match_epilogue\ntn_gpu_plugin\n");
}

static void gpu_tutorial_passes_every_op_and_trains_the_gpt(void **state)
{
    (void)state;
    skip_without_the_kit();
    tn_close(open_or_skip("opencl", 0));
    assert_exits(
        shell("cp \"$SOURCE/docs/tutorial/gpu.c\" . && test $(wc -l <gpu.c) -lt 300 &&"
              " cc -O2 -shared -fPIC gpu.c $(pkg-config --cflags --libs tenon-gpu OpenCL)"
              " -Wl,--no-undefined -o tenon-mygpu.so && ! ldd tenon-mygpu.so | grep libtenon"),
        0);
    assert_string_equal(shell("nm -D --defined-only -j tenon-mygpu.so").out, "tenon_plugin\n");

    /* PoCL takes about half a second for each kernel. */
    const char *cases = getenv("TENON_TEST_FULL") ? "" : "--cases 1";
    outcome result = assert_exits(shell("\"$TENON\" check ./tenon-mygpu.so %s --json", cases), 0);
    assert_true(number_field(result.json, "refused_late") == 0);
    const char *op;
    json_t *counts;
    json_object_foreach (json_object_get(result.json, "ops"), op, counts)
        assert_true(number_field(counts, "passed") > 0);
    assert_exits(
        shell("\"$TENON\" check ./tenon-mygpu.so --op device,buffer,instructions --cases 10"), 0);

    double on_cpu = number_field(train_small_gpt("cpu").json, "test_loss");
    result = train_small_gpt("mygpu --strict");
    assert_true(on_cpu < 4.5 && fabs(number_field(result.json, "test_loss") - on_cpu) < 0.01);
}

static void tutorial_quotes_the_code_that_is_built(void **state)
{
    (void)state;
    char *code = strdup(shell("cd \"$SOURCE\"; cat plugins/template/*.c docs/tutorial/*.c").out);
    char *page = strdup(shell("cat \"$SOURCE/docs/plugins.md\"").out), *rest = page;
    int quotes = 0;
    for (char *start; (start = strstr(rest, "```c\n")); quotes++) {
        start += strlen("```c\n");
        rest = strstr(start, "```");
        *rest++ = '\0';
        assert_contains(code, start);
    }
    assert_true(quotes > 0);
    free(page);
    free(code);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(libraries_export_only_their_interface),
        cmocka_unit_test(each_header_compiles_alone_as_c_and_cpp),
        cmocka_unit_test(command_trains),
        cmocka_unit_test(example_builds_with_pkg_config),
        cmocka_unit_test(template_builds_passes_and_falls_back),
        cmocka_unit_test(runs_without_vulkan_opencl_and_mpi),
        cmocka_unit_test(each_tutorial_step_takes_more_of_the_network),
        cmocka_unit_test(custom_op_trains_beside_another_plugin),
        cmocka_unit_test(the_kit_defines_only_its_interface),
        cmocka_unit_test(gpu_tutorial_passes_every_op_and_trains_the_gpt),
        cmocka_unit_test(tutorial_quotes_the_code_that_is_built),
    };
    return cmocka_run_group_tests(tests, install_and_move, NULL);
}
