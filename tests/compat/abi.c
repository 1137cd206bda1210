/* This build keeps the released interface, and tools/abi.py tells growth from breakage. */
#include "support/command.h"

#define CHECK_ABI "python3 \"$SOURCE/tools/abi.py\""
#define LIBRARIES "core/libtenon.so core/io/libtenon-io.so core/mpi/libtenon-mpi.so"

static void skip_unless_complete(void)
{
    outcome found = shell("abidiff --version && cd \"$BUILD\" && nm -D " LIBRARIES " | grep onnx");
    if (found.status != 0 && !getenv("TENON_TEST_ALL_BACKENDS")) {
        print_message("skipped: it needs libabigail, and a build with ONNX and MPI\n");
        skip();
    }
    assert_exits(found, 0);
}

static void this_build_keeps_the_released_interface(void **state)
{
    (void)state;
    skip_unless_complete();
    assert_exits(shell(CHECK_ABI " \"$BUILD\""), 0);
}

/* Checks a copy in which `sed` has edited the headers and the lists of exported functions. */
static outcome check_edited(const char *headers, const char *exports)
{
    return shell("set -e; rm -rf include; cp -r \"$SOURCE/include\" .; mkdir -p core/io core/mpi\n"
                 "sed -i -e '%s' include/tenon/*.h\n"
                 "for library in " LIBRARIES "; do\n"
                 "  nm -D --defined-only -j \"$BUILD/$library\" | sed -e '%s' |\n"
                 "    sed 's/.*/char &;/' | cc -shared -x c - -o $library\n"
                 "done\n" CHECK_ABI " . --include include 2>&1",
                 headers, exports);
}

static void growth_by_the_rules_passes(void **state)
{
    (void)state;
    skip_unless_complete();
    const char *edits = "s/^} tn_op;/int64_t later; &/\n"
                        "s/^} tn_op_table;/tn_op_fn *later; &/\n"
                        "s/^} tn_optimizer;/const tn_window *later; &/\n"
                        "s/^} tn_type;/TN_LATER = 1000, &/\n"
                        "s/TN_OPEN_STRICT = .*/&\\n    TN_OPEN_LATER = 1 << 30,/\n"
                        "s/^TN_API void tn_close.*/& TN_API void tn_later(void);/";
    assert_exits(check_edited(edits, "s/^tn_close$/&\\ntn_later/"), 0);
}

static void each_kind_of_breakage_fails_and_is_named(void **state)
{
    (void)state;
    skip_unless_complete();
    static const struct {
        const char *headers, *exports, *named;
    } cases[] = {
        {"/ tn_mpi_sum(/d", "/tn_mpi_sum/d", "libtenon_mpi__tn_mpi_sum"},
        {"/ tn_plan_wait(/d", "", "tn_plan_wait"},
        {"s/tn_softmax(tn_node x, int /tn_softmax(tn_node x, int64_t /", "", "tn_softmax"},
        {"s/ \\*pool, \\*pool_backprop,/ *pool_backprop, *pool,/; s/^} tn_op_table;/void *p; &/",
         "", "pool_backprop"},
        {"s/uint64_t scratch_size;/uint64_t scratch_bytes;/", "", "scratch_bytes"},
        {"s/^} tn_binding;/uint64_t later; &/", "", "tn_binding"},
        {"s/^} tn_loader_options;/uint32_t later; &/", "", "padding"},
        {"s/TN_F16 = 1/TN_F16 = 2/; s/TN_BF16 = 2/TN_BF16 = 1/", "", "TN_BF16 = 2"},
        {"s/TN_LOADER_DROP_LAST = 1 << 1/TN_LOADER_DROP_LAST = 1 << 30/", "", "DROP_LAST"},
        {"s/TN_MAX_OPERANDS 32/TN_MAX_OPERANDS 64/", "", "TN_MAX_OPERANDS"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        assert_contains(assert_exits(check_edited(cases[i].headers, cases[i].exports), 1).out,
                        cases[i].named);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(this_build_keeps_the_released_interface),
        cmocka_unit_test(growth_by_the_rules_passes),
        cmocka_unit_test(each_kind_of_breakage_fails_and_is_named),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
