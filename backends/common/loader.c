/* Finds the functions of an API's loader library. */
#include "loader.h"

#include "driver.h"

#include <dlfcn.h>

tn_status loader_open(void)
{
    static bool is_open;
    if (is_open)
        return TN_OK;
    void *library = dlopen(loader_file, RTLD_NOW);
    if (!library)
        return plugin_host->fail(TN_NOT_FOUND, "its loader is missing: %s", dlerror());
    for (const loader_call *call = loader_calls; call->name; call++) {
        /* The program and what it preloads come first, as in linking, so tracing tools work. */
        *call->address = dlsym(RTLD_DEFAULT, call->name);
        if (!*call->address && !(*call->address = dlsym(library, call->name)))
            return plugin_host->fail(TN_NOT_FOUND, "its loader %s is too old: it lacks %s",
                                     loader_file, call->name);
    }
    is_open = true;
    return TN_OK;
}
