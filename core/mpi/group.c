/* A group of ranks: its communicator, the thread that keeps messages moving, and broadcasts. */
#include "mpi/group.h"

#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "base/check.h"

enum { POLL_NANOSECONDS = 200000, BROADCAST_PIECE = 1 << 30 };

static pthread_mutex_t shared_lock = PTHREAD_MUTEX_INITIALIZER;

/* Unlocks the group after a call that gave `code`. */
static tn_status unlock_after(tn_mpi *group, int code)
{
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    if (code != MPI_SUCCESS)
        MPI_Error_string(code, text, &length);
    pthread_mutex_unlock(group->lock);
    return code == MPI_SUCCESS ? TN_OK : FAIL(TN_IO_ERROR, "MPI failed: %s", text);
}

#define CALL_MPI(group, call) (pthread_mutex_lock((group)->lock), unlock_after(group, call))

/* Whether any bucket is still travelling. A request is left for bucket_wait to complete, which
 * also reports its failure. */
static bool poll_buckets(tn_mpi *group)
{
    for (bucket *sent = group->first; sent; sent = sent->next) {
        int done = true;
        if (sent->request != MPI_REQUEST_NULL)
            MPI_Request_get_status(sent->request, &done, MPI_STATUS_IGNORE);
        if (!done)
            return true;
    }
    return false;
}

/* MPI advances a non-blocking collective only inside its own calls, and the plan's thread makes
 * none while it computes. */
static void *keep_moving(void *argument)
{
    tn_mpi *group = argument;
    pthread_mutex_lock(group->lock);
    while (!group->stopping) {
        if (!poll_buckets(group)) {
            pthread_cond_wait(&group->wake, group->lock);
            continue;
        }
        pthread_mutex_unlock(group->lock);
        nanosleep(&(struct timespec){.tv_nsec = POLL_NANOSECONDS}, NULL);
        pthread_mutex_lock(group->lock);
    }
    pthread_mutex_unlock(group->lock);
    return NULL;
}

void group_adopt(tn_mpi *group, bucket *added)
{
    added->group = group;
    added->request = MPI_REQUEST_NULL;
    pthread_mutex_lock(group->lock);
    *(group->last ? &group->last->next : &group->first) = added;
    group->last = added;
    pthread_mutex_unlock(group->lock);
}

/* The analyser pairs a request with its wait only within one call.
 * NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker) */
tn_status bucket_start(bucket *sent)
{
    tn_mpi *group = sent->group;
    tn_status status =
        CALL_MPI(group, MPI_Iallreduce(MPI_IN_PLACE, sent->data,
                                       (int)(sent->bytes / tn_type_size(sent->type)),
                                       sent->type == TN_F64 ? MPI_DOUBLE : MPI_FLOAT, MPI_SUM,
                                       group->communicator, &sent->request));
    pthread_cond_signal(&group->wake);
    return status;
}

tn_status bucket_wait(bucket *sent)
{
    return CALL_MPI(sent->group, MPI_Wait(&sent->request, MPI_STATUS_IGNORE));
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

static tn_status join(tn_mpi *group, MPI_Comm communicator)
{
    int thread_level;
    TN_TRY(CALL_MPI(group, MPI_Query_thread(&thread_level)));
    if (thread_level == MPI_THREAD_MULTIPLE)
        group->lock = &group->own_lock;
    TN_TRY(CALL_MPI(group, MPI_Comm_dup(communicator, &group->communicator)));
    TN_TRY(CALL_MPI(group, MPI_Comm_set_errhandler(group->communicator, MPI_ERRORS_RETURN)));
    TN_TRY(CALL_MPI(group, MPI_Comm_rank(group->communicator, &group->rank)));
    TN_TRY(CALL_MPI(group, MPI_Comm_size(group->communicator, &group->ranks)));
    if (thread_level >= MPI_THREAD_SERIALIZED && group->ranks > 1) {
        group->has_thread = !pthread_create(&group->thread, NULL, keep_moving, group);
        if (!group->has_thread)
            tn_log_message(TN_LOG_WARNING, "the system starts no thread for MPI, so messages move "
                                           "only while a plan waits for them");
    }
    return TN_OK;
}

tn_status tn_mpi_new(MPI_Comm communicator, tn_mpi **group)
{
    REQUIRE(group, "tn_mpi_new needs a place for the group");
    *group = NULL;
    int started, ended;
    MPI_Initialized(&started);
    MPI_Finalized(&ended);
    REQUIRE(started && !ended, "a group is made between MPI_Init_thread and MPI_Finalize");
    REQUIRE(communicator != MPI_COMM_NULL, "a group needs a communicator");
    tn_mpi *made = malloc(sizeof *made);
    TRY_ALLOC(made);
    *made = (tn_mpi){.communicator = MPI_COMM_NULL,
                     .lock = &shared_lock,
                     .own_lock = PTHREAD_MUTEX_INITIALIZER,
                     .wake = PTHREAD_COND_INITIALIZER};
    tn_status status = join(made, communicator);
    if (status == TN_OK)
        *group = made;
    else
        tn_mpi_free(made);
    return status;
}

void tn_mpi_free(tn_mpi *group)
{
    if (!group)
        return;
    pthread_mutex_lock(group->lock);
    group->stopping = true;
    pthread_cond_signal(&group->wake);
    pthread_mutex_unlock(group->lock);
    if (group->has_thread)
        pthread_join(group->thread, NULL);
    for (bucket *freed = group->first, *next; freed; freed = next) {
        next = freed->next;
        /* After a failed run MPI may still write here, and waiting for that could hang. */
        if (freed->request == MPI_REQUEST_NULL)
            free(freed->data);
        free(freed);
    }
    if (group->communicator != MPI_COMM_NULL)
        (void)CALL_MPI(group, MPI_Comm_free(&group->communicator));
    pthread_cond_destroy(&group->wake);
    pthread_mutex_destroy(&group->own_lock);
    free(group);
}

uint64_t add_to_digest(uint64_t digest, uint64_t value)
{
    return (digest + value + 1) * UINT64_C(0x9e3779b97f4a7c15);
}

tn_status group_agree(tn_mpi *group, uint64_t digest, const char *what)
{
    uint64_t greatest[] = {digest, ~digest};
    TN_TRY(CALL_MPI(group, MPI_Allreduce(MPI_IN_PLACE, greatest, 2, MPI_UINT64_T, MPI_MAX,
                                         group->communicator)));
    REQUIRE(greatest[0] == ~greatest[1], "the ranks differ in %s", what);
    return TN_OK;
}

static tn_status pass_tensor(tn_mpi *group, tn_parameters *set, const tn_parameter_info *tensor,
                             char *data)
{
    if (group->rank == 0)
        TN_TRY(tn_parameters_read(set, tensor->name, data, tensor->bytes));
    for (uint64_t done = 0; done < tensor->bytes; done += BROADCAST_PIECE) {
        uint64_t left = tensor->bytes - done;
        TN_TRY(
            CALL_MPI(group, MPI_Bcast(data + done, left < BROADCAST_PIECE ? left : BROADCAST_PIECE,
                                      MPI_BYTE, 0, group->communicator)));
    }
    return group->rank ? tn_parameters_write(set, tensor->name, data, tensor->bytes) : TN_OK;
}

static tn_status average_tensor(tn_mpi *group, tn_parameters *set, const tn_parameter_info *tensor,
                                char *data)
{
    const char *part = strrchr(tensor->name, '.');
    if (tensor->role != TN_ROLE_STATE || !part || strcmp(part, ".gradient_sum") != 0 ||
        tn_type_size(tensor->type) < sizeof(float) || !tn_type_is_float(tensor->type))
        return TN_OK;
    TN_TRY(tn_parameters_read(set, tensor->name, data, tensor->bytes));
    bool is_double = tensor->type == TN_F64;
    int count = (int)tn_shape_elements(tensor->shape); /* tn_mpi_sum has taken as many */
    TN_TRY(
        CALL_MPI(group, MPI_Allreduce(MPI_IN_PLACE, data, count, is_double ? MPI_DOUBLE : MPI_FLOAT,
                                      MPI_SUM, group->communicator)));
    for (int i = 0; i < count; i++) {
        if (is_double)
            ((double *)data)[i] /= group->ranks;
        else
            ((float *)data)[i] /= (float)group->ranks;
    }
    return tn_parameters_write(set, tensor->name, data, tensor->bytes);
}

/* Calls `visit` for each tensor, on all ranks alike, with room for its bytes. */
static tn_status visit_tensors(tn_mpi *group, tn_parameters *set, __typeof__(pass_tensor) *visit)
{
    tn_parameter_info tensor = {.size = sizeof tensor};
    size_t count = tn_parameters_count(set);
    uint64_t digest = 0, most_bytes = 0;
    for (size_t index = 0; index < count; index++) {
        TN_TRY(tn_parameters_at(set, index, &tensor));
        digest = add_to_digest(add_to_digest(digest, tensor.type), tensor.bytes);
        for (const char *letter = tensor.name; *letter; letter++)
            digest = add_to_digest(digest, (unsigned char)*letter);
        most_bytes = tensor.bytes > most_bytes ? tensor.bytes : most_bytes;
    }
    TN_TRY(group_agree(group, digest, "the names, types or sizes of their parameters"));
    char *data = malloc(most_bytes + 1);
    TRY_ALLOC(data);
    tn_status status = TN_OK;
    for (size_t index = 0; index < count && status == TN_OK; index++) {
        status = tn_parameters_at(set, index, &tensor);
        if (status == TN_OK)
            status = visit(group, set, &tensor, data);
    }
    free(data);
    return status;
}

tn_status tn_mpi_broadcast(tn_mpi *group, tn_parameters *set)
{
    REQUIRE(group && set, "tn_mpi_broadcast needs a group and a parameter set");
    return visit_tensors(group, set, pass_tensor);
}

tn_status tn_mpi_prepare_checkpoint(tn_mpi *group, tn_parameters *set)
{
    REQUIRE(group && set, "tn_mpi_prepare_checkpoint needs a group and a parameter set");
    return visit_tensors(group, set, average_tensor);
}
