/* Reads and transforms the filters of Winograd's convolution. */
#include "filters.h"

void read_taps(const filter_source *source, region area, const float **taps)
{
    area.row *= FILTER_TAPS;
    area.rows *= FILTER_TAPS;
    matrix_read(source->routines, source->matrix, source->base, area, source->room);
    for (int tap = 0; tap < FILTER_TAPS; tap++)
        taps[tap] =
            tile_at(source->room, TN_F32, source->flipped ? FILTER_TAPS - 1 - tap : tap, 0).data;
}

void transform_taps(const filter_source *source, region area, point_matrices target)
{
    for (int64_t first = 0; first < area.rows; first += CHANNELS_IN_TASK) {
        const float *taps[FILTER_TAPS];
        float *points[POINTS];
        read_taps(source, (region){area.row + first, CHANNELS_IN_TASK, area.column, area.width},
                  taps);
        list_points(points_from(target, first, 0), points);
        source->routines->typed[TN_F32]->transform(
            FROM_FILTER, &(square_series){taps, points, area.width, CHANNELS_IN_TASK,
                                          FILTER_TAPS * source->room.pitch, target.pitch});
    }
}

/* The kept taps are one panel, as wide as there are filters. */
static cpu_matrix kept_taps(const cpu_layout *layout)
{
    const panel_shape *shape = &layout->shape;
    return (cpu_matrix){layout->factor.matrix.type,
                        0,
                        {1, {shape->depth}, {shape->columns}},
                        {1, {shape->columns}, {1}}};
}

static cpu_grid kept_grid(const packer *work)
{
    return filter_grid(work->layout->shape.depth / FILTER_TAPS, work->layout->shape.columns);
}

static void append_piece(const packer *work, int64_t number, bool flipped)
{
    const cpu_grid pieces = kept_grid(work);
    const region area = grid_region(&pieces, number);
    const cpu_matrix taps = kept_taps(work->layout);
    _Alignas(CACHE_LINE) float room[CHANNELS_IN_TASK * FILTER_TAPS * FILTER_GROUP];
    const point_matrices points =
        group_points(work->packed + panel_bytes(work->layout), pieces.rows, area.column);
    transform_taps(
        &(filter_source){work->kernel.routines, &taps, work->packed, flipped, {room, FILTER_GROUP}},
        area, points_from(points, area.row, 0));
}

static void append_straight(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    append_piece(job->state, task, false);
}

static void append_flipped(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    append_piece(job->state, task, true);
}

size_t keep_filters(cpu_kernel *kernel, cpu_factor *filters, bool flipped)
{
    const int64_t channels = view_size(&filters->matrix.rows) / FILTER_TAPS;
    const int64_t count = view_size(&filters->matrix.columns);
    const cpu_grid pieces = filter_grid(channels, count);
    const appendix points = {flipped ? append_flipped : append_straight, grid_count(&pieces),
                             transformed_bytes(channels, count)};
    const cpu_layout *layout = name_layout(kernel, filters, count, points);
    if (!layout)
        return 0;
    filters->matrix = kept_taps(layout);
    return (size_t)panel_bytes(layout);
}
