/* Chooses the layout of a sweep, and writes its constants. */
#include "sweep.h"

/* These are the threads in a group. */
enum { USUAL_GROUP = 256, LARGEST_GROUP = 1024, SMALLEST_GROUP = 64 };

enum {
    /* This many threads keep enough loads in flight to use a multiprocessor's bandwidth. */
    THREADS_PER_UNIT = 1024,
    /* This many threads, with four values each, read one whole cache line. */
    LINE_THREADS = 8,
    /* Work is not divided further once a thread has only this many steps. */
    TARGET_STEPS = 4,
    /* Up to this many steps take less time than a second dispatch to merge parts would. */
    STEPS_WORTH_A_DISPATCH = 24,
    /* This limit keeps a thread's rounding error small, and its loops short. */
    MOST_STEPS = 1024,
};

gpu_sweep gpu_sweep_over(const tn_op *op, const tn_operand *x, uint32_t axes, bool along_rows)
{
    const tn_operand *dominant = gpu_dominant(op, x);
    gpu_coordinate kept = gpu_axes_by_stride(op, x, ((1u << x->rank) - 1) & ~axes);
    gpu_coordinate reduced = gpu_axes_by_stride(op, x, axes);
    gpu_sweep sweep = {
        .type = x->type,
        .kept = gpu_extent(x, kept),
        .reduced = gpu_extent(x, reduced),
        .along_rows = along_rows || gpu_spacing(dominant, reduced) <= gpu_spacing(dominant, kept),
        .sizes_vary = gpu_sizes_vary(op),
        .kept_view = {.count = 2, .coordinates = {kept}},
    };
    sweep.view = (gpu_view){.count = 2, .vector = sweep.along_rows, .coordinates = {kept, reduced}};
    sweep.vectors = (sweep.along_rows ? sweep.reduced : sweep.kept) % 4 == 0 && !dominant->expr &&
                    gpu_has_vectors(dominant, &sweep.view);
    sweep.view.is_scalar = !sweep.vectors;
    return sweep;
}

/* The teams that it takes to cover the kept positions. */
static int64_t count_teams(const gpu_sweep *sweep)
{
    return sweep->along_rows ? sweep->kept : gpu_divide_up(sweep->kept, 4);
}

/* Across columns it is neighbouring teams that share a cache line. */
static int64_t count_adjacent(const gpu_sweep *sweep)
{
    return sweep->along_rows ? 1 : gpu_min(gpu_power_of_two(count_teams(sweep)), LINE_THREADS);
}

/* The steps that one thread alone would take. */
static int64_t count_items(const gpu_sweep *sweep)
{
    return sweep->along_rows ? gpu_divide_up(sweep->reduced, 4) : sweep->reduced;
}

static int64_t count_blocks(const gpu_sweep *sweep)
{
    return gpu_divide_up(count_teams(sweep), sweep->group_size / sweep->team);
}

static size_t cell_bytes(const gpu_sweep *sweep, tn_type type)
{
    return tn_type_size(tn_type_widen(type)) * (sweep->along_rows ? 1 : 4);
}

/* A team's size is a constant of its kernel, so sizes that vary get one of a few. */
static int64_t usual_team(int64_t team)
{
    return team == 1              ? 1
           : team <= LINE_THREADS ? LINE_THREADS
           : team <= 32           ? 32
           : team <= USUAL_GROUP  ? USUAL_GROUP / 2
                                  : LARGEST_GROUP;
}

void gpu_sweep_set_team(gpu_sweep *sweep, const gpu_target *target, int64_t team)
{
    size_t thread_bytes =
        cell_bytes(sweep, sweep->type) + (sweep->finds_position ? cell_bytes(sweep, TN_I32) : 0);
    int64_t largest = gpu_group_size(
        target, gpu_min(LARGEST_GROUP, gpu_max(target->shared_bytes / thread_bytes, 1)));
    int64_t teams = gpu_power_of_two(count_teams(sweep));
    int64_t adjacent_teams = gpu_min(count_adjacent(sweep), largest);
    team = gpu_min(sweep->sizes_vary ? usual_team(team) : team, largest / adjacent_teams);
    int64_t usual =
        teams * team >= (int64_t)USUAL_GROUP * target->compute_units ? USUAL_GROUP : SMALLEST_GROUP;
    sweep->team = (uint32_t)team;
    sweep->group_size = (uint32_t)gpu_min(gpu_max(team * adjacent_teams, usual), largest);
    sweep->steps = gpu_divide_up(count_items(sweep), team);
    sweep->parts = 1;
}

void gpu_sweep_set_steps(gpu_sweep *sweep, int64_t steps)
{
    int64_t all = gpu_divide_up(count_items(sweep), sweep->team);
    sweep->parts = gpu_divide_up(all, steps);
    sweep->steps = gpu_divide_up(all, sweep->parts);
}

void gpu_sweep_divide(gpu_sweep *sweep, const gpu_target *target, bool may_split)
{
    int64_t wanted_threads = (int64_t)THREADS_PER_UNIT * target->compute_units;
    int64_t teams = count_teams(sweep), items = count_items(sweep);
    int64_t team = gpu_divide_up(wanted_threads, teams);
    if (sweep->along_rows)
        team = gpu_max(team, gpu_max(items / TARGET_STEPS, LINE_THREADS));
    /* Idle members cost less than a kernel for each length. */
    bool keeps_idle = sweep->sizes_vary && items > 2;
    team = gpu_power_of_two(keeps_idle ? team : gpu_min(team, items));
    gpu_sweep_set_team(sweep, target, gpu_min(team, USUAL_GROUP / count_adjacent(sweep)));
    if (sweep->steps <= TARGET_STEPS)
        return;

    /* If there are too few groups to fill the device, larger teams are tried first. If a thread
     * still has many steps, the reduction is divided among several groups. */
    int64_t parts = gpu_divide_up(wanted_threads, count_blocks(sweep) * sweep->group_size);
    gpu_sweep larger = *sweep;
    if (parts > 1)
        gpu_sweep_set_team(&larger, target, team);
    if (!may_split || larger.steps <= STEPS_WORTH_A_DISPATCH)
        *sweep = larger;
    else
        gpu_sweep_set_steps(
            sweep, gpu_min(gpu_max(gpu_divide_up(sweep->steps, parts), TARGET_STEPS), MOST_STEPS));
}

int64_t gpu_sweep_part_length(const gpu_sweep *sweep)
{
    return sweep->steps * sweep->team * (sweep->along_rows ? 4 : 1);
}

const tn_operand *gpu_sweep_partials(gpu_builder *builder, const gpu_sweep *sweep, tn_type type,
                                     int64_t parts)
{
    return gpu_scratch(builder, tn_type_widen(type), 2, (int64_t[]){parts, sweep->kept});
}

gpu_view gpu_partials_view(void)
{
    return (gpu_view){.count = 2, .coordinates = {gpu_axes(1u << 1), gpu_axes(1u << 0)}};
}

gpu_sweep gpu_sweep_merging(const gpu_sweep *sweep, const gpu_target *target, const tn_op *op,
                            const tn_operand *partials)
{
    gpu_sweep merging = gpu_sweep_over(op, partials, 1u << 0, false);
    merging.kept_view = sweep->kept_view;
    merging.finds_position = sweep->finds_position;
    gpu_sweep_divide(&merging, target, false);
    return merging;
}

/* How many members of a team lie in one subgroup, or 0 if shuffles cannot be used. */
static int64_t count_shuffled(const gpu_sweep *sweep, const gpu_target *target)
{
    if (!target->subgroup_size || sweep->group_size % target->subgroup_size != 0 ||
        tn_type_size(tn_type_widen(sweep->type)) != 4)
        return 0;
    int64_t distance = sweep->along_rows ? 1 : sweep->group_size / sweep->team;
    return gpu_min(sweep->team, gpu_max(target->subgroup_size / distance, 1));
}

void gpu_sweep_begin(gpu_builder *builder, const gpu_target *target, const char *name,
                     const gpu_sweep *sweep, int64_t passes)
{
    enum { COMBINING_ITERATIONS = 256 };
    int64_t shuffled = count_shuffled(sweep, target);
    gpu_begin(builder, name, sweep->group_size, count_blocks(sweep) * sweep->parts);
    gpu_loops(builder, passes * sweep->steps + COMBINING_ITERATIONS);
    gpu_define_type(builder, "VALUE", sweep->type);
    gpu_define_size(builder, "KEPT", sweep->kept);
    gpu_define_size(builder, "REDUCED", sweep->reduced);
    gpu_define_size(builder, "PART_LENGTH", gpu_sweep_part_length(sweep));
    gpu_define(builder, "ALONG_ROWS", sweep->along_rows);
    gpu_define(builder, "VECTORS", sweep->vectors);
    gpu_define(builder, "TEAM", sweep->team);
    gpu_define_size(builder, "STEPS", sweep->steps);
    gpu_define_several(builder, "PARTS", sweep->parts);
    gpu_define(builder, "SHUFFLES", shuffled > 1);
    gpu_define(builder, "SHUFFLED", gpu_max(shuffled, 1));
    if (sweep->team > gpu_max(shuffled, 1)) {
        gpu_shared(builder, sweep->along_rows ? "VALUE" : "VALUE4", cell_bytes(sweep, sweep->type),
                   "value_cells", sweep->group_size);
        if (sweep->finds_position)
            gpu_shared(builder, sweep->along_rows ? "int" : "int4", cell_bytes(sweep, TN_I32),
                       "position_cells", sweep->group_size);
    }
    gpu_include(builder, "sweep.kernel");
}
