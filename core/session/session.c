/* A session's life, its runs, and what it tells about itself. */
#include "session/session.h"

#include "base/sized.h"

static tn_status new_session(tn_parameters *set, tn_session_build_fn *build, void *user,
                             tn_session_options options, tn_session **result)
{
    arena pool = {0};
    tn_session *session = *result = ARENA_NEW(&pool, tn_session, 1);
    TRY_ALLOC(session);
    session->pool = pool;
    session->set = set;
    session->build = build;
    session->user = user;
    session->options = options;
    session->memory.context = parameters_context(set);
    return TN_OK;
}

tn_status tn_session_new(tn_parameters *set, tn_session_build_fn *build, void *user,
                         const tn_session_options *given, tn_session **session)
{
    REQUIRE(session, "tn_session_new needs a place for the session");
    *session = NULL;
    REQUIRE(set && build, "tn_session_new needs a parameter set and a function that builds");
    REQUIRE(!given || TN_HAS(given, free_user), "the size of the tn_session_options is not set");
    tn_session_options options = {.size = sizeof options};
    if (given)
        copy_shared_fields(&options, given);
    options.plan_limit = options.plan_limit ? options.plan_limit : TN_SESSION_PLAN_LIMIT;

    tn_session *stages = NULL;
    if (options.run) {
        tn_session_options plain = {sizeof plain, options.flags, options.precision,
                                    .plan_limit = options.plan_limit};
        TN_TRY(new_session(set, build, user, plain, &stages));
        stages->is_stages = true;
    }
    tn_status status = new_session(set, build, user, options, session);
    if (status == TN_OK)
        (*session)->stages = stages;
    else
        tn_session_free(stages);
    return status;
}

void tn_session_free(tn_session *session)
{
    if (!session)
        return;
    tn_session_free(session->stages);
    while (session->newest)
        session_drop_plan(session, &session->newest);
    for (size_t i = 0; i < session->inputs.count; i++)
        for (size_t space = 0; space < MOST_SPACES; space++)
            workspace_drop(&session->memory, session->inputs.items[i]->copies[space]);
    if (session->options.free_user)
        session->options.free_user(session->user);
    arena_free(&session->given_pool);
    arena pool = session->pool;
    arena_free(&pool);
}

static void start_counting_plans(tn_session *session)
{
    session->runs++;
    session->plans_in_run = 0;
}

static tn_status run_plan(tn_session *session)
{
    if (!session->is_stages)
        start_counting_plans(session);
    TN_TRY(session_choose_plan(session));
    kept_plan *kept = session->newest;
    tn_plan *plan = kept->plan;
    if (kept->latest_run != session->runs)
        kept->place_in_run = session->plans_in_run++;
    kept->latest_run = session->runs;
    for (size_t i = 0; i < plan->inputs.count; i++)
        if (plan->inputs.ports[i].has_memory)
            TN_TRY(session_place_input(session, kept->inputs[i],
                                       device_space(plan->inputs.ports[i].device)));
    tn_status status = (session->is_profiling ? tn_plan_profile : tn_plan_run)(plan);
    if (status == TN_OK) {
        keep_error(&session->deferred, take_error(&plan->deferred));
        session->outputs = &kept->outputs;
    } else if (status == TN_OUT_OF_MEMORY) { /* it may hold blocks that no other plan needs */
        session_drop_plan(session, &session->newest);
    }
    return status;
}

static tn_status run_stages(tn_session *session)
{
    tn_session *stages = session->stages;
    arena_free(&session->given_pool);
    session->given = (output_list){0};
    start_counting_plans(stages);
    stages->is_profiling = session->is_profiling;
    uint64_t stamp = reason_stamp();
    tn_status status = session->options.run(session->user, session, stages);
    if (status == TN_OK) {
        session->outputs = &session->given;
        return TN_OK;
    }
    /* A bad index in an earlier stage would be the cause, and must not be left for the next run. */
    kept_error failure = {0};
    keep_error(&failure, FAIL(status, "%s", reason_since(stamp, status)));
    TN_TRY(tn_session_wait(stages));
    return take_error(&failure);
}

tn_status tn_session_run(tn_session *session)
{
    REQUIRE(session, "the session is NULL");
    REQUIRE(!session->is_running, "a session cannot run from within its own run");
    USE_DEFAULT_FLOAT_MODE();
    session->outputs = NULL;
    session->is_running = true;
    tn_status status = session->stages ? run_stages(session) : run_plan(session);
    session->is_running = false;
    return status;
}

tn_status tn_session_profile(tn_session *session)
{
    REQUIRE(session, "the session is NULL");
    session->is_profiling = true;
    tn_status status = tn_session_run(session);
    session->is_profiling = false;
    return status == TN_OK ? tn_session_wait(session) : status;
}

tn_status tn_session_get_info(const tn_session *session, tn_session_info *info)
{
    REQUIRE(session, "the session is NULL");
    const tn_session *planner = session->stages ? session->stages : session;
    tn_session_info ours = {sizeof ours, planner->plan_count, planner->plans_made,
                            session->memory.bytes + (session->stages ? planner->memory.bytes : 0)};
    return fill_sized(info, &ours);
}

tn_status tn_session_plan(tn_session *session, size_t index, tn_plan **plan)
{
    REQUIRE(session && plan, "tn_session_plan needs a session and a place for the plan");
    const tn_session *planner = session->stages ? session->stages : session;
    /* The plans of the latest run are the newest. The one wanted comes after `index` of them. */
    for (const kept_plan *each = planner->newest; each && each->latest_run == planner->runs;
         each = each->older) {
        size_t earlier = 0;
        for (const kept_plan *other = planner->newest; other && other->latest_run == planner->runs;
             other = other->older)
            earlier += other->place_in_run < each->place_in_run;
        if (earlier == index) {
            *plan = each->plan;
            return TN_OK;
        }
    }
    return FAIL(TN_NOT_FOUND, "the latest run has no plan number %zu", index);
}

tn_context *tn_session_context(const tn_session *session)
{
    return session ? session->memory.context : NULL;
}
