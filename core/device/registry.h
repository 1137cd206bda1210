/* The plugins that the process knows: loading their files and finding them by name. */
#pragma once

#include "base/arena.h"

#include <tenon/context.h>

typedef LIST(const char *) name_list;

/* `options` may be NULL. */
tn_status check_open_options(const tn_open_options *options);

/* Held around everything below and around each plugin's enumerate, open and close. Until it is
 * released, the folders of `options` are searched first. */
void registry_lock(const tn_open_options *options);
void registry_unlock(void);

/* The plugin's tables, padded to this version's sizes. */
tn_status registry_find(const char *name, const tn_plugin **plugin);

/* Every name that registry_find could load, sorted, without loading any. */
tn_status registry_names(arena *pool, name_list *names);
