/* Holds the barriers that reach Vulkan against the bytes that each launch reads and writes. The
 * validation layer cannot: it does not follow device addresses.
 *
 * The plugin runs under another name, with a `record` slot that shows this test the launches. The
 * commands are caught on their way to the loader. */
#include "gpu/runtime/kernels.h"
#include "vulkan/context.h"

#include "intercept.h"
#include "support.h"

enum { MOST_DISPATCHES = 512, NONE = -1 };

typedef struct seen_dispatch {
    VkPipeline pipeline;
    VkDeviceAddress first_address;
    int barriers_before;
    bool claimed;
} seen_dispatch;

static struct {
    seen_dispatch dispatches[MOST_DISPATCHES + 1];
    int count, barriers;
    int offered, removed; /* barriers that the plugin asked for, and the one to withhold */
} seen = {.removed = NONE};

void vkCmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point, VkPipeline pipeline)
{
    seen.dispatches[seen.count].pipeline = pipeline;
    REAL_VULKAN(vkCmdBindPipeline)(commands, point, pipeline);
}

void vkCmdPushConstants(VkCommandBuffer commands, VkPipelineLayout layout,
                        VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                        const void *values)
{
    memcpy(&seen.dispatches[seen.count].first_address, values, sizeof(VkDeviceAddress));
    REAL_VULKAN(vkCmdPushConstants)(commands, layout, stages, offset, size, values);
}

void vkCmdDispatchBase(VkCommandBuffer commands, uint32_t first_x, uint32_t first_y,
                       uint32_t first_z, uint32_t x, uint32_t y, uint32_t z)
{
    seen.dispatches[seen.count].barriers_before = seen.barriers;
    seen.count += seen.count < MOST_DISPATCHES;
    REAL_VULKAN(vkCmdDispatchBase)(commands, first_x, first_y, first_z, x, y, z);
}

void vkCmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                          VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                          const VkMemoryBarrier *barriers, uint32_t buffer_count,
                          const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                          const VkImageMemoryBarrier *images)
{
    const VkAccessFlags both = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT;
    if (seen.offered++ == seen.removed)
        return;
    seen.barriers += (before & after & VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT) && count == 1 &&
                     (barriers->srcAccessMask & VK_ACCESS_SHADER_WRITE_BIT) &&
                     (barriers->dstAccessMask & both) == both;
    REAL_VULKAN(vkCmdPipelineBarrier)
    (commands, before, after, flags, count, barriers, buffer_count, buffers, image_count, images);
}

/* ---- The bytes that launches touch ---------------------------------------------------------- */

typedef struct span {
    VkDeviceAddress start, end;
} span;

/* Runs of bytes in rising order of their starts. */
typedef struct span_list {
    span *spans;
    size_t count, capacity;
} span_list;

typedef struct footprint {
    span_list read, written;
} footprint;

static VkDeviceAddress address_of(tn_binding binding)
{
    const vk_range *range = ((const gpu_buffer_handle *)binding.buffer)->memory;
    return range->address + binding.offset;
}

static void add_span(span_list *list, VkDeviceAddress start, uint64_t bytes)
{
    if (list->count > 0 && list->spans[list->count - 1].end == start) {
        list->spans[list->count - 1].end += bytes;
        return;
    }
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        span *grown = realloc(list->spans, list->capacity * sizeof *grown);
        if (!grown)
            fail_at(__FILE__, __LINE__);
        list->spans = grown;
    }
    list->spans[list->count++] = (span){start, start + bytes};
}

static void add_operand(span_list *list, const tn_operand *operand, tn_binding binding)
{
    if (!operand || !binding.buffer)
        return;
    size_t size = tn_type_size(operand->type);
    for (int64_t element = 0; element < tn_operand_elements(operand); element++) {
        int64_t position = operand->offset, rest = element;
        for (uint32_t axis = operand->rank; axis-- > 0; rest /= operand->shape[axis])
            position += rest % operand->shape[axis] * operand->strides[axis];
        add_span(list, address_of(binding) + (uint64_t)position * size, size);
    }
}

static int by_start(const void *a, const void *b)
{
    VkDeviceAddress first = ((const span *)a)->start, second = ((const span *)b)->start;
    return (first > second) - (first < second);
}

static void sort_spans(span_list *list)
{
    if (list->spans)
        qsort(list->spans, list->count, sizeof(span), by_start);
}

static footprint footprint_of(const tn_launch *launch)
{
    footprint touched = {0};
    for (uint32_t i = 0; i < launch->op->input_count; i++)
        add_operand(&touched.read, launch->op->inputs[i], launch->inputs[i]);
    for (uint32_t i = 0; i < launch->op->output_count; i++)
        add_operand(&touched.written, launch->op->outputs[i], launch->outputs[i]);
    if (launch->kernel->scratch_size)
        add_span(&touched.written, address_of(launch->scratch), launch->kernel->scratch_size);
    sort_spans(&touched.read);
    sort_spans(&touched.written);
    return touched;
}

static bool overlap(const span_list *a, const span_list *b)
{
    for (size_t i = 0, j = 0; i < a->count && j < b->count;) {
        if (a->spans[i].end <= b->spans[j].start)
            i++;
        else if (b->spans[j].end <= a->spans[i].start)
            j++;
        else
            return true;
    }
    return false;
}

static bool conflict(const footprint *a, const footprint *b)
{
    return overlap(&a->written, &b->read) || overlap(&a->read, &b->written) ||
           overlap(&a->written, &b->written);
}

/* ---- Hazards -------------------------------------------------------------------------------- */

/* How many barriers lie ahead of the command that carries out one dispatch of a launch. */
static int claim(const tn_launch *launch, uint32_t index)
{
    const gpu_kernel *kernel = launch->kernel->state;
    gpu_argument first = kernel->program.dispatches[index].arguments[0];
    const tn_binding *bindings = first.source == GPU_FROM_INPUT    ? launch->inputs
                                 : first.source == GPU_FROM_OUTPUT ? launch->outputs
                                                                   : &launch->scratch;
    for (seen_dispatch *found = seen.dispatches; found < seen.dispatches + seen.count; found++) {
        if (found->claimed ||
            found->pipeline != ((const vk_pipeline *)kernel->codes[index]->compiled)->handle ||
            (first.source != GPU_FROM_ERROR &&
             found->first_address != address_of(bindings[first.index])))
            continue;
        found->claimed = true;
        return found->barriers_before;
    }
    print_error("a dispatch of %s was never recorded\n", kernel->program.name);
    fail_at(__FILE__, __LINE__);
}

static bool conflicts[MOST_DISPATCHES][MOST_DISPATCHES]; /* [later launch][earlier launch] */

static void find_conflicts(const tn_launch *const *launches, size_t count)
{
    static footprint touched[MOST_DISPATCHES];
    for (size_t later = 0; later < count; later++) {
        touched[later] = footprint_of(launches[later]);
        for (size_t earlier = 0; earlier < later; earlier++)
            conflicts[later][earlier] = conflict(&touched[earlier], &touched[later]);
    }
    for (size_t i = 0; i < count; i++) {
        free(touched[i].read.spans);
        free(touched[i].written.spans);
    }
}

static int count_hazards(const tn_launch *const *launches, size_t count)
{
    int hazards = 0, last[MOST_DISPATCHES] = {0};
    for (size_t later = 0; later < count; later++) {
        const gpu_program *program = &((const gpu_kernel *)launches[later]->kernel->state)->program;
        int first = last[later] = claim(launches[later], 0);
        for (uint32_t i = 1; i < program->dispatch_count; i++) {
            int own = claim(launches[later], i);
            hazards += own < last[later] + !program->dispatches[i].independent;
            last[later] = own;
        }
        for (size_t earlier = 0; earlier < later; earlier++)
            hazards += conflicts[later][earlier] && first <= last[earlier];
    }
    return hazards;
}

/* ---- The plugin under watch ----------------------------------------------------------------- */

static const tn_plugin *vulkan;

static struct {
    int launches, dispatches, barriers, hazards;
    int noticed; /* barriers whose removal was found to leave a hazard */
} verdict;

static int hazards_without(int barrier, void *device, const tn_launch *const *launches,
                           size_t count)
{
    memset(&seen, 0, sizeof seen);
    seen.removed = barrier;
    void *recording;
    assert_ok(vulkan->device->record(device, launches, count, &recording));
    vulkan->device->discard(device, recording);
    seen.removed = NONE;
    return count_hazards(launches, count);
}

static tn_status record(void *device, const tn_launch *const *launches, size_t count,
                        void **recording)
{
    assert_in_range(count, 1, MOST_DISPATCHES);
    find_conflicts(launches, count);
    verdict.hazards += hazards_without(NONE, device, launches, count);
    int between = seen.barriers - 1; /* the last one ends the command buffer */
    verdict.launches += (int)count;
    verdict.dispatches += seen.count;
    verdict.barriers += between;
    for (int barrier = 0; barrier < between; barrier++)
        verdict.noticed += hazards_without(barrier, device, launches, count) > 0;
    return vulkan->device->record(device, launches, count, recording);
}

static const tn_plugin *watched_plugin(const tn_host *host)
{
    (void)host;
    static tn_device_table device;
    static tn_plugin plugin;
    device = *vulkan->device;
    device.record = record;
    plugin = *vulkan;
    plugin.name = "watched";
    plugin.device = &device;
    return &plugin;
}

static void barriers_cover_every_hazard_of_a_training_step(void **state)
{
    (void)state;
    tn_context *context = open_or_skip("vulkan", 0);
    void *handle;
    vulkan = tn_device_get_plugin(tn_context_device(context, 0), &handle);
    assert_ok(tn_plugin_register(watched_plugin, NULL));

    /* As many multiprocessors as a large GPU's make the planners divide ops into dispatches. */
    rig test = rig_open("watched", ":compute_units=128");
    rig_compile_training(&test);
    free(rig_run(&test));
    rig_close(&test);
    tn_close(context);

    print_message("%d launches, %d dispatches, %d barriers; removing one was noticed for %d\n",
                  verdict.launches, verdict.dispatches, verdict.barriers, verdict.noticed);
    assert_int_equal(verdict.hazards, 0);
    assert_true(verdict.launches >= 10 && verdict.dispatches > verdict.launches);
    assert_true(verdict.barriers < verdict.dispatches - 1);
    /* A level may depend only on the early dispatches of the one before it. */
    assert_true(verdict.noticed > verdict.barriers * 3 / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(barriers_cover_every_hazard_of_a_training_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
