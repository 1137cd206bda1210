/* Finding cheap nodes that lie between ops which fell back to one device. Running them there too
 * saves a copy in each direction. */
#include "compile/passes.h"
#include "compile/place.h"

/* The one device on which all of a node's neighbours on one side run. */
typedef struct neighbours {
    tn_device *device; /* NULL: there are none */
    bool differ;
} neighbours;

static void meet(neighbours *seen, neighbours more)
{
    seen->differ |= more.differ || (seen->device && more.device && seen->device != more.device);
    if (more.device)
        seen->device = more.device;
}

static bool is_cheap(tn_node node)
{
    return node->kind >= NODE_ELEMENTWISE && node->kind <= NODE_CONCAT;
}

tn_status keep_cheap_nodes(compiler *self, bool *changed)
{
    size_t count = self->simplified_count;
    neighbours *before = ARENA_NEW(&self->program.pool, neighbours, count);
    neighbours *after = ARENA_NEW(&self->program.pool, neighbours, count);
    TRY_ALLOC(before && after);
    for (size_t id = 0; id < count; id++) {
        tn_node node = self->graph.nodes.items[id];
        if (!is_cheap(node) && !value_of(self, node)->fixed)
            before[id].device = value_of(self, node)->device;
        for (uint32_t i = 0; is_cheap(node) && i < count_value_inputs(node); i++)
            meet(&before[id], before[node->inputs[i]->id]);
    }
    *changed = false;
    for (size_t id = count; id-- > 0;) {
        tn_node node = self->graph.nodes.items[id];
        neighbours own = {value_of(self, node)->device, false};
        tn_device *around = before[id].device;
        if (is_cheap(node) && node->kind != NODE_ELEMENTWISE && node->kind != NODE_CONCAT) {
            own = after[id];
        } else if (is_cheap(node) && own.device && around && around == after[id].device &&
                   !before[id].differ && !after[id].differ &&
                   around->position > own.device->position &&
                   device_space(around) != device_space(own.device)) {
            own.device = state_of(self, node)->stays_on = around;
            *changed = true;
        }
        for (uint32_t i = 0; i < count_value_inputs(node); i++)
            if (node->inputs[i])
                meet(&after[node->inputs[i]->id], own);
    }
    return TN_OK;
}
