/* What must work with any installed Tenon, however it was built. */
#include "kit.h"

#include <math.h>
#include <stdio.h>

void use_tree(const char *installed, const char *folder)
{
    char path[1024];
    assert_exits(shell("mv \"%s\" '%s'", installed, folder), 0);
    snprintf(path, sizeof path, "%s/%s", scratch_folder(), folder);
    setenv("TREE", path, true);
    setenv("TENON", shell("printf %%s \"$TREE/bin/tenon\"").out, true);
    setenv("PKG_CONFIG_PATH", shell("printf %%s \"$TREE/$LIBDIR/pkgconfig\"").out, true);
    /* Meson points this at the build tree, which must not come to the rescue. */
    unsetenv("LD_LIBRARY_PATH");
}

int count_steps(const json_t *output, const char *op, const char *device)
{
    json_t *step, *plan = json_array_get(json_object_get(output, "plans"), 0);
    size_t index;
    int count = 0;
    json_array_foreach (json_object_get(plan, "steps"), index, step)
        count += !strcmp(text_field(step, "op"), op) && !strcmp(text_field(step, "device"), device);
    return count;
}

outcome train_small_gpt(const char *device)
{
    return assert_exits(
        shell("TENON_PLUGIN_PATH=$PWD \"$TENON\" train gpt --data \"$SOURCE/LICENSE\""
              " --layers 1 --width 16 --heads 2 --tokens 8 --steps 30 --rate 0.01"
              " --json --device %s",
              device),
        0);
}

void command_trains(void **state)
{
    (void)state;
    assert_exits(shell("ldd \"$TENON\" | grep libtenon.so | grep -F \"$TREE\""), 0);
    outcome result = assert_exits(shell("\"$TENON\" train mlp --device cpu --steps 200 --json"), 0);
    assert_true(number_field(result.json, "loss") < 1.2); /* it starts at ln(10) */
}

void example_builds_with_pkg_config(void **state)
{
    (void)state;
    assert_exits(shell("cc \"$SOURCE/docs/examples/train.c\" -o example -lm"
                       " $(pkg-config --cflags --libs tenon-io)"
                       " -Wl,-rpath,\"$(pkg-config --variable=libdir tenon)\""),
                 0);
    outcome result = assert_exits(shell("rm -f rings; ./example rings 2 cpu"), 0);
    assert_contains(result.out, "epoch 2: loss");
}

void template_builds_passes_and_falls_back(void **state)
{
    (void)state;
    assert_exits(shell("rm -rf mine; cp -r \"$SOURCE/plugins/template\" mine && cd mine &&"
                       " test $(cat * | wc -l) -lt 100 &&"
                       " meson setup -Dwerror=true build && meson compile -C build &&"
                       " ! ldd build/tenon-template.so | grep libtenon"),
                 0);
    outcome result = assert_exits(shell("\"$TENON\" check mine/build/tenon-template.so --json"), 0);
    assert_true(number_field(result.json, "passed") > 0);
    assert_true(number_field(result.json, "failed") == 0);

    /* Installing puts it in pkg-config's plugindir, where it is found without further settings. */
    assert_exits(shell("meson install -C mine/build"), 0);
    result = assert_exits(
        shell("\"$TENON\" bench mlp --device template --batch 8 --seconds 0 --explain --json"), 0);
    assert_true(count_steps(result.json, "softmax", "template:0") > 0);
    assert_true(count_steps(result.json, "matmul", "cpu:0") > 0);

    /* It has no attention, and takes the softmax of that op's simpler form. */
    double on_cpu = number_field(train_small_gpt("cpu").json, "test_loss");
    result = train_small_gpt("template --explain");
    assert_int_equal(count_steps(result.json, "attention", "cpu:0"), 0);
    assert_true(count_steps(result.json, "softmax", "template:0") > 1);
    assert_true(on_cpu < 4.5 && fabs(number_field(result.json, "test_loss") - on_cpu) < 0.01);
}
