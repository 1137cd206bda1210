/* Runs the prepared kernel of one case for each of its rounds, and the reference beside it. */
#include "check.h"

#include <string.h>

enum { SCRATCH_GUARD = 4096 }; /* on each side; a multiple of every alignment */

typedef struct trial {
    const target *tested, *reference;
    const check_case *c;
    const tn_kernel *kernel;
    uint8_t *actual, *expected, *scratch_image;
    int64_t scratch_bytes; /* with the guards */
    void *buffers[2], *packed[TN_MAX_OPERANDS], *scratch, *recording;
    uint64_t first_version;
    bool is_recorded;
    int bad_index_reports;
    tn_binding inputs[TN_MAX_OPERANDS], outputs[TN_MAX_OPERANDS];
    tn_launch launch;
} trial;

static void bind(trial *t, const tn_kernel *kernel, void *const *buffers, int round)
{
    const check_case *c = t->c;
    for (const operand *x = c->operands; x < c->operands + c->operand_count; x++) {
        if (!x->holder)
            continue;
        bool is_second = x->holder->start >= c->split;
        tn_binding *binding = x->is_output ? &t->outputs[x->slot] : &t->inputs[x->slot];
        *binding = (tn_binding){buffers[is_second], x->holder->start - is_second * c->split, 0};
        if (x->view.flags & TN_OPERAND_CONSTANT)
            binding->version = t->first_version + constants_generation(c, round);
    }
    t->launch = (tn_launch){.size = sizeof t->launch,
                            .op = &c->op,
                            .kernel = kernel,
                            .inputs = t->inputs,
                            .outputs = t->outputs};
}

/* A bad index may be reported by the launch or by what next waits. */
static tn_status count_bad_index(trial *t, tn_status status)
{
    t->bad_index_reports += status == TN_BAD_INDEX;
    return status == TN_BAD_INDEX ? TN_OK : status;
}

static tn_status run_reference(trial *t, int round)
{
    tn_kernel kernel;
    TN_TRY(called("the reference", target_prepare(t->reference, &t->c->op, &kernel)));
    bind(t, &kernel, (void *[]){t->expected, t->expected + t->c->split}, round);
    tn_status status = kernel.launch(t->reference->handle, &t->launch);
    target_release(t->reference, &kernel);
    return count_bad_index(t, called("the reference", status));
}

static tn_status upload(trial *t)
{
    const check_case *c = t->c;
    TN_TRY(target_write(t->tested, t->buffers[0], t->expected, c->split));
    if (t->buffers[1])
        TN_TRY(target_write(t->tested, t->buffers[1], t->expected + c->split, c->bytes - c->split));
    if (!t->scratch)
        return TN_OK;
    memset(t->scratch_image, OUTPUT_GUARD, t->scratch_bytes);
    memset(t->scratch_image + SCRATCH_GUARD, POISON, t->kernel->scratch_size);
    return target_write(t->tested, t->scratch, t->scratch_image, t->scratch_bytes);
}

/* Odd rounds go through a recording, where the device makes them. */
static tn_status enqueue(trial *t, int round)
{
    const tn_device_table *table = t->tested->plugin->device;
    void *device = t->tested->handle;
    bind(t, t->kernel, t->buffers, round);
    TN_TRY(pack_inputs(t->tested, t->c, t->kernel, t->expected, t->packed, t->inputs));
    if (t->scratch)
        t->launch.scratch = (tn_binding){t->scratch, SCRATCH_GUARD, 0};
    const tn_launch *launches[] = {&t->launch};
    if ((round + t->c->number) % 2 == 1)
        TN_TRY(target_record(t->tested, launches, 1, &t->recording, &t->is_recorded));
    if (!t->is_recorded)
        return called("launch", t->kernel->launch(device, &t->launch));
    return called("replay", table->replay(device, t->recording));
}

static void discard_recording(trial *t)
{
    if (t->is_recorded)
        t->tested->plugin->device->discard(t->tested->handle, t->recording);
    t->is_recorded = false;
}

static tn_status download(trial *t)
{
    const check_case *c = t->c;
    TN_TRY(count_bad_index(t, target_read(t->tested, t->buffers[0], t->actual, c->split)));
    if (t->buffers[1])
        TN_TRY(count_bad_index(
            t, target_read(t->tested, t->buffers[1], t->actual + c->split, c->bytes - c->split)));
    TN_TRY(count_bad_index(t, target_synchronize(t->tested)));
    if (!t->scratch)
        return TN_OK;
    TN_TRY(target_read(t->tested, t->scratch, t->scratch_image, t->scratch_bytes));
    for (int64_t i = 0; i < SCRATCH_GUARD; i++)
        CASE_REQUIRE(t->scratch_image[i] == OUTPUT_GUARD &&
                         t->scratch_image[t->scratch_bytes - 1 - i] == OUTPUT_GUARD,
                     "wrote outside its scratch memory");
    return TN_OK;
}

static tn_status run_round(trial *t, int round)
{
    t->bad_index_reports = 0;
    fill_image(t->c, round, t->expected);
    TN_TRY(upload(t));
    TN_TRY(count_bad_index(t, enqueue(t, round)));
    TN_TRY(download(t));
    discard_recording(t);
    int reports = t->bad_index_reports;
    t->bad_index_reports = 0;
    TN_TRY(run_reference(t, round));
    CASE_REQUIRE(reports == t->bad_index_reports, "reported a bad index %d times, expected %d",
                 reports, t->bad_index_reports);
    return compare_images(t->c, round, t->actual, t->expected);
}

static tn_status run_rounds(trial *t)
{
    const check_case *c = t->c;
    TN_TRY(target_alloc(t->tested, c->split, &t->buffers[0]));
    if (c->bytes > c->split)
        TN_TRY(target_alloc(t->tested, c->bytes - c->split, &t->buffers[1]));
    if (t->kernel->scratch_size) {
        t->scratch_bytes = (int64_t)t->kernel->scratch_size + 2 * SCRATCH_GUARD;
        TN_TRY(target_alloc(t->tested, t->scratch_bytes, &t->scratch));
        t->scratch_image = allocated(malloc(t->scratch_bytes));
    }
    for (int round = 0; round < c->rounds; round++) {
        tn_status status = run_round(t, round);
        if (status != TN_OK)
            return tn_fail(status, "%s (run %d of kernel \"%s\")", tn_last_error(), round + 1,
                           t->kernel->name ? t->kernel->name : "");
    }
    return TN_OK;
}

tn_status run_trial(const target *tested, const target *reference, const check_case *c,
                    const tn_kernel *kernel)
{
    static uint64_t versions; /* never used twice, as a freed buffer's address may come back */
    versions += 2;
    trial t = {.tested = tested,
               .reference = reference,
               .c = c,
               .kernel = kernel,
               .actual = allocated(malloc(c->bytes)),
               .expected = allocated(malloc(c->bytes)),
               .first_version = versions};
    tn_status status = run_rounds(&t);
    if (status != TN_OK && status != TN_DEVICE_LOST)
        target_settle(tested);
    discard_recording(&t);
    target_free(tested, t.buffers[0]);
    target_free(tested, t.buffers[1]);
    target_free(tested, t.scratch);
    for (uint32_t i = 0; i < c->op.input_count; i++)
        target_free(tested, t.packed[i]);
    free(t.actual);
    free(t.expected);
    free(t.scratch_image);
    return status;
}
