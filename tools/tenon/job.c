/* Joining a job, and choosing each rank's device. */
#include "job.h"

#include <ctype.h>
#include <dlfcn.h>
#include <string.h>

#include "cli.h"

static tn_status minimize_alone(tn_node loss, double share, const tn_optimizer *optimizer,
                                tn_node *batch_loss)
{
    (void)share;
    tn_minimize(loss, optimizer);
    if (batch_loss)
        *batch_loss = loss;
    return TN_OK;
}

static tn_status keep_parameters(tn_parameters *set)
{
    (void)set;
    return TN_OK;
}

static void keep_bytes(void *data, size_t bytes)
{
    (void)data, (void)bytes;
}

static double sum_alone(double value)
{
    return value;
}

static int finish_alone(int status)
{
    return status;
}

/* The module lies among the plugins, in the folder tenon/ beside the library. */
static tn_status join_mpi(job *team)
{
    Dl_info library;
    const char *slash = dladdr(tn_version(), &library) ? strrchr(library.dli_fname, '/') : NULL;
    if (!slash)
        return tn_fail(TN_NOT_FOUND, "cannot find the folder of libtenon");
    char *path =
        format_text("%.*s/tenon/mpirun.so", (int)(slash - library.dli_fname), library.dli_fname);
    /* The module finds its libraries from where it really lies, and a build tree links to it. */
    char *real_path = realpath(path, NULL);
    /* Open MPI's own plugins look for its symbols among the global ones. */
    void *module = dlopen(real_path ? real_path : path, RTLD_NOW | RTLD_GLOBAL);
    free(real_path);
    free(path);
    join_mpi_fn *join = module ? (join_mpi_fn *)dlsym(module, "tenon_join_mpi") : NULL;
    if (!join)
        return tn_fail(TN_NOT_FOUND, "running under mpirun needs a build with Open MPI: %s",
                       dlerror());
    return join(team);
}

const job *join_job(void)
{
    static job team = {.ranks = 1,
                       .minimize = minimize_alone,
                       .share_parameters = keep_parameters,
                       .share_bytes = keep_bytes,
                       .sum = sum_alone,
                       .finish = finish_alone};
    if (getenv("OMPI_COMM_WORLD_SIZE") && exit_status(join_mpi(&team)))
        exit(EXIT_FAILURE);
    return &team;
}

int job_exit_status(const job *team, tn_status status)
{
    if (status == TN_OK || team->ranks == 1)
        return exit_status(status);
    say("rank %d: %s", team->rank, tn_last_error());
    return team->finish(EXIT_FAILURE);
}

typedef struct gpu_search {
    const char *plugin;
    size_t length; /* of the plugin's name */
    int indexes[64];
    int count;
} gpu_search;

static void note_gpu(void *user, const char *id, const tn_device_info *info, const char *problem)
{
    (void)problem;
    gpu_search *search = user;
    if (info && (info->kind == TN_DEVICE_DISCRETE || info->kind == TN_DEVICE_INTEGRATED) &&
        !strncasecmp(id, search->plugin, search->length) && id[search->length] == ':' &&
        search->count < (int)COUNT_OF(search->indexes))
        search->indexes[search->count++] = (int)strtol(id + search->length + 1, NULL, 10);
}

static bool names_plugin(const gpu_search *search, const char *name)
{
    return search->length == strlen(name) && !strncasecmp(search->plugin, name, search->length);
}

/* `auto` numbers the GPUs without gaps, so the highest that opens tells how many there are. */
static int automatic_index(int local_rank)
{
    for (int index = local_rank; index > 0; index--) {
        char *name = format_text("auto:%d", index);
        tn_context *context = NULL;
        tn_status status = tn_open(name, &context);
        tn_close(context);
        free(name);
        if (status != TN_NOT_FOUND)
            return local_rank % (index + 1);
    }
    return 0;
}

/* -1 where there is no choice to make. Ranks share the GPUs in turn when there are too few. */
static int index_for_rank(gpu_search *search, int local_rank)
{
    const char *rest = search->plugin + search->length;
    if ((rest[0] == ':' && isdigit((unsigned char)rest[1])) || names_plugin(search, "cpu"))
        return -1;
    if (names_plugin(search, "auto"))
        return automatic_index(local_rank);
    if (tn_list_devices(NULL, note_gpu, search) != TN_OK || !search->count)
        return -1;
    return search->indexes[local_rank % search->count];
}

tn_status open_job_devices(const invocation *call, const job *team, const char *list,
                           tn_context **context)
{
    if (!team->local_rank)
        return open_devices(call, list, context);
    if (!list)
        list = given_devices(call);
    list = *list ? list + strspn(list, " ") : "auto";
    gpu_search search = {.plugin = list, .length = strcspn(list, ":, ")};
    int index = index_for_rank(&search, team->local_rank);
    if (index < 0)
        return open_devices(call, list, context);
    char *chosen = format_text("%.*s:%d%s", (int)search.length, list, index, list + search.length);
    tn_status status = open_devices(call, chosen, context);
    free(chosen);
    return status;
}
