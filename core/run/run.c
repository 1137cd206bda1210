/* Running a plan, with or without timing its steps. */
#include "base/clock.h"
#include "base/interrupt.h"
#include "device/derived.h"
#include "run/plan.h"

#include <stdlib.h>

/* Brings the plan's copies of the parameters up to date, and notices those that set-up read. The
 * set's lock is held. */
static tn_status refresh_parameters(tn_plan *plan)
{
    for (size_t i = 0; i < plan->parameters.count; i++) {
        pinned_parameter *pinned = plan->parameters.items[i];
        uint64_t seen = pinned->version;
        TN_TRY(parameter_refresh(pinned->tensor, pinned->space, &pinned->version));
        if (pinned->feeds_setup && pinned->version != seen)
            plan->set_up = false;
    }
    return TN_OK;
}

/* The set's lock is held. A run that failed leaves its derived weights stale. */
static void announce_writes(tn_plan *plan, tn_status outcome)
{
    for (size_t i = 0; i < plan->parameters.count; i++)
        if (plan->parameters.items[i]->written)
            parameter_written(plan->parameters.items[i]->tensor, plan->parameters.items[i]->space);
    for (size_t i = 0; i < plan->parameters.count && outcome == TN_OK; i++)
        if (plan->parameters.items[i]->written &&
            derived_to_compute(plan->parameters.items[i]->tensor))
            derived_mark_current(plan->parameters.items[i]->tensor);
}

void segment_discard(segment *part)
{
    if (!part->recorded)
        return;
    tn_device *device = part->tasks->device;
    DEVICE_FREE(device, device->table->discard(device->handle, part->recording));
    part->recorded = false;
}

static tn_status follow_versions(tn_plan *plan)
{
    for (size_t i = 0; i < plan->constants.count; i++) {
        const constant_binding *constant = &plan->constants.items[i];
        if (constant->binding->version == *constant->version)
            continue;
        if (constant->owner->recorded) {
            TN_TRY(device_finish(constant->owner->tasks->device));
            segment_discard(constant->owner);
        }
        constant->binding->version = *constant->version;
    }
    return TN_OK;
}

/* Names the task in a failure's reason, and keeps a bad index for the next read. */
static tn_status conclude(tn_plan *plan, const task *failed, tn_status status)
{
    if (status == TN_OK)
        return TN_OK;
    if (failed || status != TN_BAD_INDEX)
        tn_fail(status, "%s (computing %s)", tn_last_error(),
                failed ? failed->info.nodes : "a recorded part of the plan");
    if (status != TN_BAD_INDEX)
        return status;
    keep_error(&plan->deferred, status);
    return TN_OK;
}

static tn_status call_host(const task *call)
{
    uint64_t stamp = reason_stamp();
    tn_status status = call->call.function(call->call.user, call->call.inputs, call->call.outputs);
    return status == TN_OK ? TN_OK : FAIL(status, "%s", reason_since(stamp, status));
}

static tn_status run_task(tn_plan *plan, const task *each)
{
    TN_TRY(check_interrupt());
    if (each->kind == STEP_KERNEL)
        return conclude(plan, each, device_launch(each->device, &each->launch));
    if (each->kind == STEP_HOST)
        return conclude(plan, each, call_host(each));
    return memory_copy(each->copy.uploads ? each->device : NULL, each->copy.to,
                       each->copy.uploads ? NULL : each->device, each->copy.from, each->copy.bytes);
}

/* Host memory has no queue of its own, so whoever touches it waits for the others who do. */
static tn_status wait_for_host_memory(const tn_plan *plan, const task *next)
{
    if (next->kind == STEP_KERNEL && next->device->buffers)
        return TN_OK;
    return context_finish_host(plan->context, next->device);
}

static tn_status run_segment(tn_plan *plan, segment *part)
{
    tn_device *device = part->tasks->device;
    TN_TRY(wait_for_host_memory(plan, part->tasks));
    if (!part->replays) {
        for (size_t i = 0; i < part->count; i++)
            if (!part->tasks[i].is_skipped)
                TN_TRY(run_task(plan, &part->tasks[i]));
        return TN_OK;
    }
    TN_TRY(check_interrupt());
    const tn_device_table *slots = device->table;
    if (!part->recorded) {
        tn_status status = DEVICE_CALL(
            device, "recording",
            slots->record(device->handle, part->launches, part->count, &part->recording));
        if (status == TN_UNSUPPORTED) {
            part->replays = false;
            return run_segment(plan, part);
        }
        TN_TRY(status);
        part->recorded = true;
    }
    return conclude(
        plan, NULL,
        DEVICE_CALL(device, "replaying", slots->replay(device->handle, part->recording)));
}

static tn_status time_on_device(tn_plan *plan, segment *part, double *clock)
{
    tn_device *device = part->tasks->device;
    tn_interval *intervals = calloc(part->count, sizeof *intervals);
    TRY_ALLOC(intervals);
    tn_status status =
        DEVICE_CALL(device, "timing",
                    device->table->time(device->handle, part->launches, part->count, intervals));
    double start = *clock;
    for (size_t i = 0; i < part->count; i++) {
        tn_interval *time = &part->tasks[i].info.time;
        *time = (tn_interval){start + intervals[i].start, start + intervals[i].end};
        *clock = time->end > *clock ? time->end : *clock;
    }
    free(intervals);
    return conclude(plan, NULL, status);
}

/* `clock` is the end of the previous step: the waits that timing adds are left out. */
static tn_status time_segment(tn_plan *plan, segment *part, double *clock)
{
    tn_device *device = part->tasks->device;
    TN_TRY(wait_for_host_memory(plan, part->tasks));
    bool may_skip = plan->home.shares && part < plan->segments.items + plan->setup_segments;
    if (part->tasks->kind == STEP_KERNEL && device->table->time && !part->checks_indices &&
        !may_skip) {
        tn_status status = time_on_device(plan, part, clock);
        if (status != TN_UNSUPPORTED)
            return status;
    }
    if (device)
        TN_TRY(device_finish(device));
    for (task *each = part->tasks; each < part->tasks + part->count; each++) {
        if (each->is_skipped)
            continue;
        double start = seconds_now();
        TN_TRY(run_task(plan, each));
        if (device)
            TN_TRY(device_finish(device));
        each->info.time = (tn_interval){*clock, *clock + (seconds_now() - start)};
        *clock = each->info.time.end;
    }
    return TN_OK;
}

static tn_status run_segments(tn_plan *plan, size_t first, size_t end, double *clock)
{
    for (size_t i = first; i < end; i++) {
        segment *part = &plan->segments.items[i];
        TN_TRY(clock ? time_segment(plan, part, clock) : run_segment(plan, part));
    }
    return TN_OK;
}

static tn_status check_inputs(const tn_plan *plan)
{
    for (size_t i = 0; plan->unset_inputs && i < plan->inputs.count; i++)
        REQUIRE(plan->inputs.ports[i].has_value, "input \"%.200s\" has not been set",
                plan->inputs.ports[i].info.name);
    return TN_OK;
}

static bool has_stale_results(const tn_plan *deriving)
{
    for (size_t i = 0; i < deriving->parameters.count; i++)
        if (deriving->parameters.items[i]->written &&
            derived_is_stale(deriving->parameters.items[i]->tensor))
            return true;
    return false;
}

/* The set's lock is held throughout, so that no source changes and no other thread derives too. */
tn_status plan_run_deriving(tn_plan *deriving)
{
    parameters_lock(deriving->set);
    const bool is_needed = has_stale_results(deriving);
    tn_status status = is_needed ? refresh_parameters(deriving) : TN_OK;
    if (is_needed && status == TN_OK) {
        status = run_segments(deriving, 0, deriving->segments.count, NULL);
        announce_writes(deriving, status);
    }
    parameters_unlock(deriving->set);
    return status;
}

static tn_status run_once(tn_plan *plan, double *clock)
{
    TN_TRY(plan_derive(plan));
    parameters_lock(plan->set);
    tn_status status = refresh_parameters(plan);
    parameters_unlock(plan->set);
    TN_TRY(status);
    if (plan->home.shares)
        TN_TRY(plan_follow_blocks(plan));
    if (plan->home.shares ? plan_find_due_set_up(plan) : !plan->set_up) {
        plan->setup_version = fresh_version();
        TN_TRY(run_segments(plan, 0, plan->setup_segments, clock));
        plan_note_set_up(plan);
        plan->set_up = true;
    }
    TN_TRY(follow_versions(plan));
    status = run_segments(plan, plan->setup_segments, plan->segments.count, clock);
    parameters_lock(plan->set);
    announce_writes(plan, status);
    parameters_unlock(plan->set);
    plan->has_run = status == TN_OK;
    return status;
}

/* Only the host uses the counter, so it is read without waiting for a device. */
static tn_status run_if_due(const periodic_plan *inner, double *clock)
{
    tn_parameters *set = inner->plan->set;
    int32_t runs;
    TN_TRY(tn_parameters_read(set, inner->counter, &runs, sizeof runs));
    runs = runs >= 0 && runs < inner->period - 1 ? runs + 1 : 0;
    if (runs == 0)
        TN_TRY(run_once(inner->plan, clock));
    return tn_parameters_write(set, inner->counter, &runs, sizeof runs);
}

static tn_status run(tn_plan *plan, double *clock)
{
    REQUIRE(plan, "the plan is NULL");
    USE_DEFAULT_FLOAT_MODE();
    TN_TRY(check_inputs(plan));
    TN_TRY(run_once(plan, clock));
    for (size_t i = 0; i < plan->periodic.count; i++)
        TN_TRY(run_if_due(&plan->periodic.items[i], clock));
    return TN_OK;
}

tn_status tn_plan_run(tn_plan *plan)
{
    return run(plan, NULL);
}

tn_status plan_take_error(tn_plan *plan)
{
    /* One report stands for all, or a bad index that two devices met would be reported twice. */
    for (size_t i = 0; i < plan->context->device_count; i++)
        if (plan_uses_device(plan, i))
            keep_error(&plan->deferred, device_take_error(&plan->context->devices[i]));
    return take_error(&plan->deferred);
}

tn_status plan_finish(tn_plan *plan, const tn_device *except)
{
    for (size_t i = 0; i < plan->context->device_count; i++)
        if (plan_uses_device(plan, i) && &plan->context->devices[i] != except)
            TN_TRY(device_finish(&plan->context->devices[i]));
    return TN_OK;
}

tn_status tn_plan_wait(tn_plan *plan)
{
    REQUIRE(plan, "the plan is NULL");
    TN_TRY(plan_finish(plan, NULL));
    return plan_take_error(plan);
}

tn_status tn_plan_profile(tn_plan *plan)
{
    double clock = 0;
    for (size_t i = 0; plan && i < plan->info.steps; i++)
        plan_task(plan, i)->info.time = (tn_interval){0};
    TN_TRY(run(plan, &clock));
    return tn_plan_wait(plan);
}
