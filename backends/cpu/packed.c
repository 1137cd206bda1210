/* Naming the layout of a constant weight, and copying between it and the plain form. */
#include "packed.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    TASK_ROWS = 64,
    TASK_WIDTH = 128,
    PART_BYTES = 16 << 20, /* of a weight, after which the plain form's pages are given back */
    SHALLOWEST_BAND = 128, /* each band costs a pass over the sums */
};

tile panel_at(const panel_shape *shape, const void *packed, int64_t batch, int64_t row,
              int64_t column)
{
    const int64_t top = quotient(row, shape->band_depth) * shape->band_depth;
    const int64_t left = quotient(column, shape->panel_width) * shape->panel_width;
    const int64_t padded = round_up(shape->columns, shape->lanes);
    const int64_t pitch = smaller(shape->panel_width, padded - left);
    const int64_t offset = (batch * shape->depth + top) * padded +
                           left * smaller(shape->band_depth, shape->depth - top) +
                           (row - top) * pitch + column - left;
    return (tile){(char *)packed + offset * shape->element_bytes, pitch};
}

/* The core compares layouts byte by byte, so padding must stay zero. */
static void copy_view(cpu_view *to, const cpu_view *from)
{
    to->rank = from->rank;
    memcpy(to->sizes, from->sizes, from->rank * sizeof *from->sizes);
    memcpy(to->strides, from->strides, from->rank * sizeof *from->strides);
}

/* Whether the positions of `outer` follow each other in memory, each with `inner` elements. */
static bool is_outermost(const cpu_view *outer, int64_t inner)
{
    return outer->rank == 1 && (outer->strides[0] == inner || outer->sizes[0] == 1);
}

const cpu_layout *name_layout(cpu_kernel *kernel, const cpu_factor *factor, int64_t panel_width,
                              appendix appended)
{
    const cpu_matrix *matrix = &factor->matrix;
    cpu_layout *layout = kernel_allocate(kernel, sizeof *layout);
    tn_layout *named = kernel_allocate(kernel, sizeof *named);
    kernel->layouts = kernel_allocate(kernel, kernel->op->input_count * sizeof(tn_layout *));
    if (kernel->out_of_memory)
        return NULL;
    layout->factor.matrix.type = matrix->type;
    layout->factor.matrix.offset = matrix->offset;
    copy_view(&layout->factor.matrix.rows, &matrix->rows);
    copy_view(&layout->factor.matrix.columns, &matrix->columns);
    copy_view(&layout->factor.batches, &factor->batches);
    const int64_t depth = view_size(&matrix->rows), columns = view_size(&matrix->columns);
    const int64_t size = (int64_t)tn_type_size(matrix->type);
    const int64_t band_depth = is_outermost(&matrix->rows, columns) && !appended.bytes
                                   ? larger(SHALLOWEST_BAND, PART_BYTES / (columns * size))
                                   : depth;
    layout->shape = (panel_shape){depth,
                                  columns,
                                  even_share(depth, band_depth, GROUP),
                                  panel_width,
                                  kernel->routines->typed[matrix->type]->lanes,
                                  size};
    layout->appendix = appended;
    *named = (tn_layout){.size = sizeof *named,
                         .flags = TN_LAYOUT_LOSSLESS,
                         .bytes = (uint64_t)(panel_bytes(layout) + appended.bytes),
                         .data = layout,
                         .data_size = sizeof *layout};
    kernel->layouts[factor->input] = named;
    return layout;
}

/* A type of the same size whose tiles keep every bit, as those of 16-bit NaNs do not. */
static tn_type bits_type(tn_type type)
{
    return tn_type_size(type) == 2 ? TN_I16 : type;
}

static cpu_grid task_grid(const packer *work)
{
    const int64_t panel = smaller(work->layout->shape.panel_width, TASK_WIDTH);
    return (cpu_grid){work->part.rows, work->part.width, TASK_ROWS, TASK_WIDTH / panel * panel};
}

static void copy_task(cpu_job *job, char *memory, int64_t task)
{
    (void)memory;
    const packer *work = job->state;
    const cpu_routines *routines = work->kernel.routines;
    const panel_shape *shape = &work->layout->shape;
    const cpu_grid tasks = task_grid(work);
    region area = grid_region(&tasks, task);
    area.row += work->part.row;
    area.column += work->part.column;
    cpu_matrix plain = work->layout->factor.matrix;
    plain.type = bits_type(plain.type);
    plain.offset += view_offset(&work->layout->factor.batches, work->batch);
    _Alignas(CACHE_LINE) char room[TASK_ROWS * TASK_WIDTH * sizeof(int64_t)];
    const tile values = {room, TASK_WIDTH};
    if (!work->unpacks)
        matrix_read(routines, &plain, work->plain, area, values);
    for (int64_t column = 0; column < area.width; column += shape->panel_width) {
        const tile panel =
            panel_at(shape, work->packed, work->batch, area.row, area.column + column);
        (work->unpacks ? routines->widen : routines->narrow)[plain.type](
            &(transfer){tile_at(values, plain.type, 0, column), panel.data, panel.pitch, 1,
                        area.rows, smaller(shape->panel_width, area.width - column)});
    }
    if (work->unpacks)
        matrix_write(routines, &plain, work->plain, area, values);
}

/* Lets the system have the whole pages among the first bytes of some memory. */
static void give_back(char *memory, int64_t bytes)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    char *first = memory + -(uintptr_t)memory % page;
    madvise(first, (uintptr_t)(memory + bytes - first) / page * page, MADV_DONTNEED);
}

/* Goes through the plain form in the order of its memory where it can, so that a spare one shrinks
 * as the panels grow. */
static void copy_parts(cpu_job *job, bool plain_is_spare)
{
    packer *work = job->state;
    const cpu_factor *factor = &work->layout->factor;
    const panel_shape *shape = &work->layout->shape;
    const bool by_rows = is_outermost(&factor->matrix.rows, shape->columns);
    const bool gives_back = plain_is_spare &&
                            is_outermost(&factor->batches, shape->depth * shape->columns) &&
                            (by_rows || is_outermost(&factor->matrix.columns, shape->depth));
    const int64_t width = divide_up(PART_BYTES, shape->depth * shape->element_bytes);
    const cpu_grid parts = {shape->depth, shape->columns, shape->band_depth,
                            by_rows ? shape->columns : round_up(width, shape->panel_width)};
    int64_t done = 0, given = 0; /* bytes */
    for (work->batch = 0; work->batch < view_size(&factor->batches); work->batch++) {
        for (int64_t part = 0; part < grid_count(&parts); part++) {
            work->part = grid_region(&parts, part);
            const cpu_grid tasks = task_grid(work);
            run_tasks(job, grid_count(&tasks), copy_task);
            done += work->part.rows * work->part.width * shape->element_bytes;
            if (gives_back && done - given >= PART_BYTES / 2)
                give_back(work->plain, given = done);
        }
    }
}

static void copy_weights(cpu_device *device, const tn_layout *layout, tn_binding plain,
                         tn_binding packed, bool unpacks, bool plain_is_spare)
{
    packer work = {
        .kernel = {.device = device, .routines = device->routines, .cycles = (double)layout->bytes},
        .layout = layout->data,
        .plain = tn_binding_address(plain),
        .packed = tn_binding_address(packed),
        .unpacks = unpacks};
    pool_claim claim = {.device = device, .cycles = work.kernel.cycles / 4};
    /* These tasks have no scratch memory, but their address for it must be a valid one. */
    cpu_job job = {.state = &work, .claim = &claim, .workers = work.packed};
    copy_parts(&job, plain_is_spare);
    if (!unpacks && work.layout->appendix.tasks)
        run_tasks(&job, work.layout->appendix.tasks, work.layout->appendix.compute);
    release_pool(&claim);
}

tn_status pack_weights(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed,
                       uint32_t flags)
{
    copy_weights(device, layout, plain, packed, false, flags & TN_PACK_PLAIN_IS_SPARE);
    return TN_OK;
}

tn_status unpack_weights(void *device, const tn_layout *layout, tn_binding plain, tn_binding packed)
{
    copy_weights(device, layout, plain, packed, true, false);
    return TN_OK;
}
