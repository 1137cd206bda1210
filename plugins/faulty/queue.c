/* The faulty device's queue. When it is late, work is done only once somebody waits for it, and
 * launches that were called independent are made in reverse order. */
#include "faulty.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tn_status count_call(device *self, const char *name, tn_status failure)
{
    bool fails = ++self->calls == self->settings.failing_call;
    bool loses = self->calls == self->settings.losing_call;
    if (fails || loses)
        host->log(TN_LOG_INFO, "faulty: call %" PRIu64 ", %s, fails", self->calls, name);
    self->is_lost |= loses;
    if (self->is_lost) {
        drain(self, self->queued);
        return host->fail(TN_DEVICE_LOST, "the device was lost as its option lose asks");
    }
    return fails ? host->fail(failure, "%s fails as the option fail asks", name) : TN_OK;
}

static void defer(device *self, tn_status status, const char *reason)
{
    if (status == TN_OK || self->deferred != TN_OK)
        return;
    self->deferred = status;
    snprintf(self->deferred_reason, sizeof self->deferred_reason, "%s", reason);
}

tn_status take_deferred(device *self)
{
    tn_status status = self->deferred;
    self->deferred = TN_OK;
    return status == TN_OK ? TN_OK : host->fail(status, "%s", self->deferred_reason);
}

static void perform(device *self, const work *item)
{
    if (self->is_lost)
        return;
    if (item->action != DO_LAUNCH) {
        defer(self, transfer(self, item), "a transfer of the wrapped plugin failed");
        return;
    }
    tn_status status = run_launch(self, &item->launch);
    char reason[128];
    snprintf(reason, sizeof reason, "%s %s", op_kind_name(item->launch.op->kind),
             status == TN_BAD_INDEX ? "met an index out of range" : "failed in the wrapped plugin");
    defer(self, status, reason);
}

static bool follows_freely(const work *item)
{
    return item->action == DO_LAUNCH && item->launch.flags & TN_LAUNCH_INDEPENDENT &&
           item[-1].action == DO_LAUNCH;
}

void drain(device *self, size_t count)
{
    for (size_t start = 0, end; start < count; start = end) {
        for (end = start + 1; end < count && follows_freely(&self->queue[end]);)
            end++;
        for (size_t i = end; i-- > start;) {
            perform(self, &self->queue[i]);
            free(self->queue[i].taken);
        }
    }
    self->queued -= count;
    self->finished += count;
    memmove(self->queue, self->queue + count, self->queued * sizeof *self->queue);
}

void enqueue(device *self, const work *item)
{
    self->queue[self->queued++] = *item;
    if (!self->settings.late || self->queued == QUEUE_LENGTH)
        drain(self, self->queued);
}

static bool uses(const work *item, const void *object, uint64_t bytes)
{
    for (size_t i = 0; i < COUNT_OF(item->launch.bindings); i++)
        if (item->launch.bindings[i].buffer == object)
            return true;
    return item->launch.kernel == object || item->recording == object ||
           item->target.buffer == object || item->source.buffer == object ||
           (uintptr_t)item->host_source - (uintptr_t)object < bytes;
}

void expect_unused(device *self, const void *object, uint64_t bytes)
{
    static const char reason[] = "something was freed while queued work still needed it";
    for (size_t i = 0; i < self->queued; i++) {
        if (uses(&self->queue[i], object, bytes)) {
            host->log(TN_LOG_WARNING, "faulty: %s", reason);
            defer(self, TN_BAD_ARGUMENT, reason);
            drain(self, self->queued);
        }
    }
}
