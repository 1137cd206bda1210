/* Tests a device table: what it says of itself, and that its queue keeps order.
 *
 * The work in the queue is a chain of maps between the rows of one buffer. Each row is the sum of
 * two others, read backwards where the device allows, so any two launches that swap or overlap
 * change the result.
 */
#include "check.h"

#include <inttypes.h>
#include <pthread.h>
#include <string.h>

enum { ROWS = 6, LINKS = 12, ROW_ALIGNMENT = 4096 };

typedef struct chain {
    const target *t;
    const tn_device_table *table;
    dice *dice;
    int64_t length, pitch; /* of a row, and from one to the next, in elements */
    bool reverses;
    tn_operand operands[3];
    const tn_operand *operand_list[3];
    tn_op op;
    tn_kernel kernels[LINKS];
    void *buffer, *scratch, *recording;
    bool is_recorded;
    float *expected, *actual;
    int64_t rows[LINKS][3]; /* two read, one written */
    tn_binding bindings[LINKS][3];
    tn_launch launches[LINKS];
    const tn_launch *launch_list[LINKS];
} chain;

static int64_t buffer_bytes(const chain *c)
{
    return ROWS * c->pitch * (int64_t)sizeof(float);
}

static void describe_sum(chain *c)
{
    static const tn_instruction code[] = {
        {TN_CODE_LOAD, TN_F32, .immediate.integer = 0},
        {TN_CODE_LOAD, TN_F32, .immediate.integer = 1},
        {TN_CODE_ADD, TN_F32, .a = 0, .b = 1},
        {TN_CODE_STORE, TN_F32, .a = 2},
    };
    static const tn_expr sum = {sizeof sum, COUNT_OF(code), code};
    for (int i = 0; i < 3; i++) {
        c->operands[i] =
            (tn_operand){sizeof(tn_operand), TN_F32, 1, .shape = {c->length}, .strides = {1}};
        c->operand_list[i] = &c->operands[i];
    }
    if (c->reverses) {
        c->operands[1].strides[0] = -1;
        c->operands[1].offset = c->length - 1;
    }
    c->op =
        (tn_op){sizeof c->op, TN_OP_MAP, 2, 1, c->operand_list, c->operand_list + 2, .expr = &sum};
}

static tn_status prepare_kernels(chain *c)
{
    tn_kernel *kernels[LINKS];
    bool refused[LINKS] = {false};
    describe_sum(c);
    for (int i = 0; i < LINKS; i++)
        TN_TRY(target_prepare(c->t, &c->op, kernels[i] = &c->kernels[i]));
    TN_TRY(target_finish_preparing(c->t, kernels, LINKS, refused));
    return memchr(refused, true, LINKS) ? TN_UNSUPPORTED : TN_OK;
}

/* Chooses the rows of each link, and flags those that need no barrier. */
static void draw_links(chain *c, int64_t scratch_pitch)
{
    unsigned read = ~0U, written = ~0U; /* since the last barrier */
    for (int i = 0; i < LINKS; i++) {
        int64_t *rows = c->rows[i];
        rows[2] = roll(c->dice, 0, ROWS - 1);
        for (int k = 0; k < 2; k++)
            rows[k] = (rows[2] + roll(c->dice, 1, ROWS - 1)) % ROWS;
        unsigned reads = 1U << rows[0] | 1U << rows[1], writes = 1U << rows[2];
        bool independent = !(reads & written) && !(writes & (read | written));
        read = (independent ? read : 0) | reads;
        written = (independent ? written : 0) | writes;
        for (int k = 0; k < 3; k++)
            c->bindings[i][k] = (tn_binding){c->buffer, rows[k] * c->pitch * sizeof(float), 0};
        c->launches[i] = (tn_launch){sizeof(tn_launch),
                                     independent ? TN_LAUNCH_INDEPENDENT : 0,
                                     &c->op,
                                     &c->kernels[i],
                                     c->bindings[i],
                                     c->bindings[i] + 2,
                                     {c->scratch, i * scratch_pitch, 0}};
        c->launch_list[i] = &c->launches[i];
    }
}

static void draw_rows(chain *c)
{
    for (int64_t i = 0; i < ROWS * c->pitch; i++)
        c->expected[i] = (float)roll(c->dice, -99, 99);
}

static tn_status upload_new_rows(chain *c)
{
    draw_rows(c);
    return target_write(c->t, c->buffer, c->expected, buffer_bytes(c));
}

static tn_status set_up(chain *c)
{
    TN_TRY(prepare_kernels(c));
    TN_TRY(target_alloc(c->t, buffer_bytes(c), &c->buffer));
    int64_t scratch_pitch =
        (int64_t)(c->kernels[0].scratch_size + ROW_ALIGNMENT - 1) / ROW_ALIGNMENT * ROW_ALIGNMENT;
    if (scratch_pitch)
        TN_TRY(target_alloc(c->t, LINKS * scratch_pitch, &c->scratch));
    draw_links(c, scratch_pitch);
    return upload_new_rows(c);
}

static void compute_on_host(chain *c)
{
    for (int i = 0; i < LINKS; i++) {
        const float *a = c->expected + c->rows[i][0] * c->pitch;
        const float *b = c->expected + c->rows[i][1] * c->pitch;
        float *sum = c->expected + c->rows[i][2] * c->pitch;
        for (int64_t j = 0; j < c->length; j++)
            sum[j] = a[j] + b[c->reverses ? c->length - 1 - j : j];
    }
}

static tn_status launch_all(chain *c)
{
    for (int i = 0; i < LINKS; i++)
        TN_TRY(called("launch", c->kernels[i].launch(c->t->handle, &c->launches[i])));
    compute_on_host(c);
    return TN_OK;
}

static tn_status expect_rows(const chain *c, const float *actual, const char *after)
{
    for (int64_t i = 0; i < ROWS * c->pitch; i++)
        CASE_REQUIRE(actual[i] == c->expected[i],
                     "after %s, element %" PRId64 " of row %" PRId64 " is %g, expected %g", after,
                     i % c->pitch, i / c->pitch, actual[i], c->expected[i]);
    return TN_OK;
}

static tn_status verify(chain *c, const char *after)
{
    TN_TRY(target_read(c->t, c->buffer, c->actual, buffer_bytes(c)));
    return expect_rows(c, c->actual, after);
}

static tn_status test_order(chain *c)
{
    TN_TRY(launch_all(c));
    TN_TRY(verify(c, "a chain of launches"));
    TN_TRY(launch_all(c));
    TN_TRY(upload_new_rows(c));
    TN_TRY(launch_all(c));
    if (c->table->last_error)
        TN_TRY(called("last_error", c->table->last_error(c->t->handle)));
    return verify(c, "launches, a load and more launches");
}

/* Or launches, if the device refused to record. */
static tn_status replay(chain *c)
{
    if (!c->is_recorded)
        return launch_all(c);
    compute_on_host(c);
    return called("replay", c->table->replay(c->t->handle, c->recording));
}

static tn_status test_replay(chain *c)
{
    if (!c->table->record)
        return tn_fail(TN_UNSUPPORTED, "the device does not record");
    TN_TRY(target_record(c->t, c->launch_list, LINKS, &c->recording, &c->is_recorded));
    TN_TRY(verify(c, "recording, which must run nothing"));
    TN_TRY(replay(c));
    TN_TRY(replay(c));
    TN_TRY(verify(c, "two replays"));
    TN_TRY(replay(c));
    TN_TRY(upload_new_rows(c));
    TN_TRY(replay(c));
    TN_TRY(launch_all(c));
    TN_TRY(replay(c));
    return verify(c, "replays among loads and launches");
}

static tn_status pass_ticket(const chain *c)
{
    uint64_t ticket;
    TN_TRY(called("signal", c->table->signal(c->t->handle, &ticket)));
    TN_TRY(called("wait", c->table->wait(c->t->handle, ticket)));
    return called("a second wait", c->table->wait(c->t->handle, ticket));
}

/* Once a ticket is waited for, the host may touch what the work before it used. */
static tn_status test_tickets(chain *c)
{
    const tn_buffer_table *buffers = c->t->plugin->buffer;
    if (!c->table->signal)
        return tn_fail(TN_UNSUPPORTED, "the device has no tickets");
    TN_TRY(pass_ticket(c));
    TN_TRY(launch_all(c));
    if (buffers && buffers->load_from_host_async) {
        draw_rows(c);
        memcpy(c->actual, c->expected, buffer_bytes(c));
        TN_TRY(called(
            "load_from_host_async",
            buffers->load_from_host_async(c->t->handle, c->buffer, 0, c->actual, buffer_bytes(c))));
    }
    TN_TRY(pass_ticket(c));
    if (!buffers)
        return expect_rows(c, c->buffer, "waiting for a ticket");
    memset(c->actual, POISON, buffer_bytes(c));
    return verify(c, "waiting for a ticket");
}

static tn_status test_timing(chain *c)
{
    tn_interval times[LINKS];
    if (!c->table->time)
        return tn_fail(TN_UNSUPPORTED, "the device has no clock");
    memset(times, POISON, sizeof times);
    double start = seconds_now();
    TN_TRY(called("time", c->table->time(c->t->handle, c->launch_list, LINKS, times)));
    double longest = 2 * (seconds_now() - start) + 1e-3;
    for (int i = 0; i < LINKS; i++)
        CASE_REQUIRE(
            times[i].start >= 0 && times[i].end >= times[i].start && times[i].end <= longest,
            "launch %d is said to have run from %g s to %g s", i, times[i].start, times[i].end);
    compute_on_host(c);
    return verify(c, "timed launches");
}

/* A step that runs on a thread of its own. */
typedef struct errand {
    tn_status (*step)(chain *c);
    chain *chain;
    tn_status status;
    char reason[REASON_SIZE];
} errand;

static void *run_errand(void *argument)
{
    errand *e = argument;
    e->status = e->step(e->chain);
    snprintf(e->reason, sizeof e->reason, "%s", tn_last_error());
    return NULL;
}

static tn_status on_another_thread(chain *c, tn_status (*step)(chain *c))
{
    errand e = {.step = step, .chain = c};
    pthread_t thread;
    CASE_REQUIRE(pthread_create(&thread, NULL, run_errand, &e) == 0, "cannot start a thread");
    pthread_join(thread, NULL);
    return e.status ? tn_fail(e.status, "on another thread: %s", e.reason) : TN_OK;
}

static tn_status record(chain *c)
{
    return target_record(c->t, c->launch_list, LINKS, &c->recording, &c->is_recorded);
}

static tn_status verify_threads(chain *c)
{
    return verify(c, "calls from several threads in turn");
}

/* The queue is the device's, and keeps its order whichever thread calls. */
static tn_status test_threads(chain *c)
{
    TN_TRY(launch_all(c));
    TN_TRY(on_another_thread(c, launch_all));
    TN_TRY(on_another_thread(c, record));
    TN_TRY(replay(c));
    TN_TRY(on_another_thread(c, verify_threads));
    TN_TRY(on_another_thread(c, upload_new_rows));
    TN_TRY(on_another_thread(c, replay));
    return verify_threads(c);
}

static tn_status test_queue(const target *t, dice *d, tn_status (*test)(chain *c))
{
    chain *c = allocated(calloc(1, sizeof *c));
    *c = (chain){t, t->plugin->device, d, .length = PICK(d, 77, 5000, 100001)};
    c->pitch = (c->length / ROW_ALIGNMENT + 1) * ROW_ALIGNMENT;
    c->reverses = t->profile.features & TN_FEATURE_STRIDED_INPUTS;
    c->expected = allocated(malloc(buffer_bytes(c)));
    c->actual = allocated(malloc(buffer_bytes(c)));

    tn_status status = test == test_threads ? on_another_thread(c, set_up) : set_up(c);
    if (status == TN_OK)
        status = test(c);
    if (status != TN_OK && status != TN_DEVICE_LOST)
        target_settle(t);
    if (c->is_recorded)
        c->table->discard(t->handle, c->recording);
    for (int i = 0; i < LINKS; i++)
        target_release(t, &c->kernels[i]);
    target_free(t, c->buffer);
    target_free(t, c->scratch);
    free(c->expected);
    free(c->actual);
    free(c);
    return status;
}

static tn_status test_description(const target *t)
{
    enum { MOST_DEVICES = 1024 };
    for (uint32_t index = 0; index < MOST_DEVICES; index++) {
        tn_device_info info = {.size = sizeof info};
        tn_status status = t->plugin->device->enumerate(index, &info);
        if (status == TN_NOT_FOUND && index > 0)
            return TN_OK;
        TN_TRY(called("enumerate", status));
        CASE_REQUIRE(info.size == sizeof info, "enumerate changed the size of its struct");
        CASE_REQUIRE(info.kind <= TN_DEVICE_DISCRETE, "device %u is of an unknown kind", index);
        CASE_REQUIRE(memchr(info.name, 0, sizeof info.name) &&
                         memchr(info.driver, 0, sizeof info.driver) &&
                         memchr(info.fast_paths, 0, sizeof info.fast_paths),
                     "a text about device %u does not end with a NUL", index);
    }
    return tn_fail(TN_LAUNCH_FAILED, "enumerate never answers not found");
}

/* An empty tensor stops at the core, and an idle device has nothing to report. */
static tn_status test_idling(const target *t)
{
    tn_tensor *empty;
    TN_TRY(called("an empty tensor", tn_tensor_new(t->device, TN_F32, TN_SHAPE(3, 0), &empty)));
    tn_status status = called("zeroing an empty tensor", tn_tensor_zero(empty));
    tn_tensor_free(empty);
    TN_TRY(status);
    TN_TRY(target_synchronize(t));
    const tn_device_table *table = t->plugin->device;
    return table->last_error ? called("last_error", table->last_error(t->handle)) : TN_OK;
}

tn_status test_device_table(const target *t, dice *d, int64_t number)
{
    static tn_status (*const queue_tests[])(chain *) = {test_order, test_replay, test_tickets,
                                                        test_timing, test_threads};
    if (number < 2)
        return number == 0 ? test_description(t) : test_idling(t);
    return test_queue(t, d, queue_tests[(number - 2) % COUNT_OF(queue_tests)]);
}
