/* Closing the holes that allocate's sweep leaves, because it cannot look ahead: a block's storages
 * are placed again in an order of importance, each as low as those before it allow. No one order is
 * best for all plans, so a few are tried. */
#include "compile/passes.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_REPACKED = 2048 }; /* storages in a plan, as the time is quadratic in their number */

typedef enum ordering { BY_SIZE, BY_AREA, BY_LIFETIME, ORDERINGS } ordering;

typedef struct piece {
    storage *held;
    size_t number, first, last;
    uint64_t size, offset;
    double importance;
} piece;

static double importance_of(const piece *each, ordering order)
{
    double lifetime = (double)(each->last - each->first) + 1;
    if (order == BY_AREA || each->last == FOR_EVER)
        return lifetime * (double)each->size;
    return order == BY_SIZE ? (double)each->size : lifetime;
}

static int by_importance(const void *first, const void *second)
{
    const piece *a = first, *b = second;
    if (a->importance != b->importance)
        return a->importance > b->importance ? -1 : 1;
    return a->number < b->number ? -1 : 1;
}

/* Places pieces[count], and sorts it in among those before it by offset. Gives its end. */
static uint64_t place_lowest(piece *pieces, size_t count)
{
    piece next = pieces[count];
    size_t at = 0;
    next.offset = 0;
    for (; at < count && pieces[at].offset < next.offset + next.size; at++) {
        const piece *other = &pieces[at];
        if (other->first <= next.last && next.first <= other->last &&
            other->offset + other->size > next.offset)
            next.offset = other->offset + other->size;
    }
    while (at > 0 && pieces[at - 1].offset > next.offset)
        at--;
    memmove(pieces + at + 1, pieces + at, (count - at) * sizeof next);
    pieces[at] = next;
    return next.offset + next.size;
}

static void try_order(memory *block, piece *pieces, size_t count, ordering order)
{
    for (size_t i = 0; i < count; i++)
        pieces[i].importance = importance_of(&pieces[i], order);
    qsort(pieces, count, sizeof *pieces, by_importance);
    uint64_t bytes = 0;
    for (size_t i = 0; i < count && bytes < block->bytes; i++) {
        uint64_t end = place_lowest(pieces, i);
        bytes = end > bytes ? end : bytes;
    }
    if (bytes >= block->bytes)
        return;
    block->bytes = bytes;
    for (size_t i = 0; i < count; i++)
        pieces[i].held->offset = pieces[i].offset;
}

/* The most bytes that are needed at once, below which no order can go. `changes` is zeroed, and has
 * room for each step and one more. */
static uint64_t least_bytes(const piece *pieces, size_t count, uint64_t *changes, size_t steps)
{
    for (size_t i = 0; i < count; i++) {
        changes[pieces[i].first] += pieces[i].size;
        changes[pieces[i].last < steps ? pieces[i].last + 1 : steps] -= pieces[i].size;
    }
    uint64_t needed = 0, most = 0;
    for (size_t at = 0; at <= steps; changes[at++] = 0) {
        needed += changes[at];
        most = needed > most ? needed : most;
    }
    return most;
}

tn_status repack(compiler *self)
{
    struct program *program = &self->program;
    LIST(storage *) placed = {0};
    for (size_t i = 0; i < program->storages.count; i++)
        if (program->storages.items[i]->is_placed && !program->storages.items[i]->has_own_block)
            TRY_ALLOC(LIST_PUSH(&program->pool, placed, program->storages.items[i]));
    if (placed.count > MOST_REPACKED)
        return TN_OK;
    piece *pieces = ARENA_NEW(&program->pool, piece, placed.count);
    uint64_t *changes = ARENA_NEW(&program->pool, uint64_t, program->steps.count + 1);
    TRY_ALLOC(pieces && changes);
    for (size_t block = 0; block < program->blocks.count; block++) {
        size_t count = 0;
        for (size_t i = 0; i < placed.count; i++) {
            storage *held = placed.items[i];
            if (held->block == block)
                pieces[count++] = (piece){held, i, held->first, held->last, .size = held->padded};
        }
        if (count < 2)
            continue;
        uint64_t least = least_bytes(pieces, count, changes, program->steps.count);
        for (ordering order = 0; order < ORDERINGS && program->blocks.items[block].bytes > least;
             order++)
            try_order(&program->blocks.items[block], pieces, count, order);
    }
    return TN_OK;
}
