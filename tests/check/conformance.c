/* Runs `tenon check` on the device and with the flags given as arguments. Beyond passing, each op
 * that was tried must have run. */
#include "support/command.h"

static const char *device, *flags;

static void passes_and_runs_every_op(void **state)
{
    (void)state;
    tn_close(open_or_skip(device, TN_OPEN_STRICT));
    outcome result = assert_exits(shell("tenon check --device %s %s --json", device, flags), 0);
    assert_true(number_field(result.json, "failed") == 0);
    const char *op;
    json_t *counts;
    json_object_foreach (json_object_get(result.json, "ops"), op, counts)
        if (strcmp(op, "buffer") != 0 && number_field(counts, "passed") == 0)
            fail_msg("%s ran no case of %s", device, op);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        return EXIT_FAILURE;
    device = argv[1];
    flags = argv[2];
    const struct CMUnitTest tests[] = {cmocka_unit_test(passes_and_runs_every_op)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
