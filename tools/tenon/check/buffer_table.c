/* Tests a buffer table: a random sequence of its calls, mirrored in host memory. */
#include "check.h"

#include <inttypes.h>
#include <string.h>

enum { BUFFERS = 2, STEPS = 24 };

typedef struct mirror {
    const target *t;
    const tn_buffer_table *table;
    dice *dice;
    int64_t bytes;
    void *buffers[BUFFERS];
    uint8_t *copies[BUFFERS];
    uint8_t *spare;   /* for the transfers that are over when they return */
    uint8_t *sources; /* of asynchronous loads, so never changed */
    bool sources_are_pinned, spare_is_pinned;
} mirror;

typedef struct range {
    int64_t buffer, offset, bytes;
} range;

static void fill_randomly(dice *d, uint8_t *bytes, int64_t count)
{
    for (int64_t i = 0; i < count; i += 8) {
        uint64_t bits = roll_bits(d);
        memcpy(bytes + i, &bits, count - i < 8 ? count - i : 8);
    }
}

static range draw_range(const mirror *m, int64_t buffer)
{
    range r = {.buffer = buffer};
    r.bytes = roll(m->dice, 1, m->bytes > 9 && chance(m->dice, 30) ? 9 : m->bytes);
    int64_t last = m->bytes - r.bytes;
    r.offset = chance(m->dice, 25) ? last : roll(m->dice, 0, last);
    return r;
}

static tn_status verify(const mirror *m, range r)
{
    memset(m->spare, POISON, r.bytes + 1);
    TN_TRY(called("write_to_host", m->table->write_to_host(m->t->handle, m->buffers[r.buffer],
                                                           r.offset, m->spare, r.bytes)));
    CASE_REQUIRE(m->spare[r.bytes] == POISON, "write_to_host wrote past the end of its target");
    const uint8_t *expected = m->copies[r.buffer] + r.offset;
    for (int64_t i = 0; i < r.bytes; i++)
        CASE_REQUIRE(m->spare[i] == expected[i],
                     "byte %" PRId64 " of %" PRId64 " is %d, expected %d", r.offset + i, m->bytes,
                     m->spare[i], expected[i]);
    return TN_OK;
}

static tn_status load_now(const mirror *m, range r)
{
    uint8_t *copy = m->copies[r.buffer] + r.offset;
    fill_randomly(m->dice, copy, r.bytes);
    memcpy(m->spare, copy, r.bytes);
    tn_status status =
        m->table->load_from_host(m->t->handle, m->buffers[r.buffer], r.offset, m->spare, r.bytes);
    memset(m->spare, POISON, r.bytes); /* the bytes must have been taken */
    return called("load_from_host", status);
}

static tn_status load_later(const mirror *m, range r)
{
    const uint8_t *source = m->sources + roll(m->dice, 0, m->bytes - r.bytes);
    memcpy(m->copies[r.buffer] + r.offset, source, r.bytes);
    return called("load_from_host_async",
                  m->table->load_from_host_async(m->t->handle, m->buffers[r.buffer], r.offset,
                                                 source, r.bytes));
}

static tn_status copy_on_device(const mirror *m, range r)
{
    range from = {.buffer = roll(m->dice, 0, BUFFERS - 1)};
    from.offset = roll(m->dice, 0, m->bytes - r.bytes);
    if (llabs(from.offset - r.offset) < r.bytes)
        from.buffer = 1 - r.buffer;
    memcpy(m->copies[r.buffer] + r.offset, m->copies[from.buffer] + from.offset, r.bytes);
    return called("load_from_device",
                  m->table->load_from_device(m->t->handle, m->buffers[r.buffer], r.offset,
                                             m->buffers[from.buffer], from.offset, r.bytes));
}

static tn_status clear(const mirror *m, range r)
{
    memset(m->copies[r.buffer] + r.offset, 0, r.bytes);
    return called("set_zero",
                  m->table->set_zero(m->t->handle, m->buffers[r.buffer], r.offset, r.bytes));
}

/* Memory that comes back after being freed must be zeroed again. That happens while the other
 * buffer has work in the queue, and must not undo a load that follows at once. */
static tn_status allocate_again(mirror *m, int64_t buffer)
{
    TN_TRY(target_synchronize(m->t));
    if (m->buffers[1 - buffer])
        TN_TRY(load_now(m, draw_range(m, 1 - buffer)));
    target_free(m->t, m->buffers[buffer]);
    memset(m->copies[buffer], 0, m->bytes);
    TN_TRY(target_alloc(m->t, m->bytes, &m->buffers[buffer]));
    if (chance(m->dice, 50))
        TN_TRY(load_now(m, draw_range(m, buffer)));
    tn_status status = verify(m, (range){buffer, 0, m->bytes});
    return status ? tn_fail(status, "in a new buffer, %s", tn_last_error()) : TN_OK;
}

static tn_status take_step(mirror *m)
{
    range r = draw_range(m, roll(m->dice, 0, BUFFERS - 1));
    int64_t action = roll(m->dice, 0, 10);
    if (action == 0)
        return allocate_again(m, r.buffer);
    if (action == 1)
        return verify(m, r);
    if (action <= 3 && m->table->set_zero)
        return clear(m, r);
    if (action <= 5 && m->table->load_from_device)
        return copy_on_device(m, r);
    if (action <= 7 && m->table->load_from_host_async)
        return load_later(m, r);
    return load_now(m, r);
}

static tn_status take_host_memory(const mirror *m, bool is_pinned, uint8_t **result)
{
    void *memory;
    if (is_pinned)
        TN_TRY(called("alloc_host", m->table->alloc_host(m->t->handle, m->bytes + 1, &memory)));
    else
        memory = allocated(malloc(m->bytes + 1));
    *result = memory;
    return TN_OK;
}

static void free_host_memory(const mirror *m, bool is_pinned, uint8_t *memory)
{
    if (is_pinned && memory)
        m->table->free_host(m->t->handle, memory);
    else
        free(memory);
}

static tn_status run_sequence(mirror *m)
{
    TN_TRY(take_host_memory(m, m->sources_are_pinned, &m->sources));
    TN_TRY(take_host_memory(m, m->spare_is_pinned, &m->spare));
    fill_randomly(m->dice, m->sources, m->bytes);
    for (int i = 0; i < BUFFERS; i++)
        TN_TRY(allocate_again(m, i));
    for (int step = 0; step < STEPS; step++)
        TN_TRY(take_step(m));
    for (int i = 0; i < BUFFERS; i++)
        TN_TRY(verify(m, (range){i, 0, m->bytes}));
    return TN_OK;
}

tn_status test_buffer_table(const target *t, dice *d, int64_t number)
{
    const tn_buffer_table *table = t->plugin->buffer;
    if (!table)
        return tn_fail(TN_UNSUPPORTED, "the device computes on host memory");
    /* The largest go round a staging ring several times. */
    const int64_t largest[] = {5000, 3, 100, 300000, 70000, t->profile.large ? 80 << 20 : 6 << 20};
    int64_t most = largest[number % COUNT_OF(largest)];
    mirror m = {t, table, d, .bytes = roll(d, most / 2, most)};
    m.sources_are_pinned = table->alloc_host && chance(d, 60);
    m.spare_is_pinned = table->alloc_host && (number + number / COUNT_OF(largest)) % 2 == 1;
    for (int i = 0; i < BUFFERS; i++)
        m.copies[i] = allocated(malloc(m.bytes));

    tn_status status = run_sequence(&m);
    if (status != TN_OK && status != TN_DEVICE_LOST)
        target_settle(t);
    for (int i = 0; i < BUFFERS; i++) {
        target_free(t, m.buffers[i]);
        free(m.copies[i]);
    }
    free_host_memory(&m, m.sources_are_pinned, m.sources);
    free_host_memory(&m, m.spare_is_pinned, m.spare);
    if (status != TN_OK && m.spare_is_pinned)
        return tn_fail(status, "%s (transfers were given memory from alloc_host)", tn_last_error());
    return status;
}
