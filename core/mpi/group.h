/* A group's communicator, and the buckets that travel through it. */
#pragma once

#include <pthread.h>
#include <tenon/mpi.h>

/* Tensors of one type that are summed by one all-reduce. */
typedef struct bucket {
    struct bucket *next; /* of the group, in the order they were made */
    tn_mpi *group;
    tn_type type; /* f32 or f64 */
    char *data;
    size_t bytes;
    MPI_Request request;
    size_t count;
    size_t tensor_bytes[];
} bucket;

struct tn_mpi {
    MPI_Comm communicator;
    int rank, ranks;
    bool has_thread;
    pthread_t thread;
    /* Guards the rest, and every call of MPI. Unless MPI takes calls from several threads at once,
     * all groups share one. */
    pthread_mutex_t *lock, own_lock;
    pthread_cond_t wake;
    bucket *first, *last;
    bool stopping;
};

/* Fails on every rank unless all give the same `digest`, which add_to_digest builds from 0. */
tn_status group_agree(tn_mpi *group, uint64_t digest, const char *what);
uint64_t add_to_digest(uint64_t digest, uint64_t value);

/* The group owns the bucket from here on. */
void group_adopt(tn_mpi *group, bucket *added);
tn_status bucket_start(bucket *sent);
/* Returns at once if the bucket is not travelling. */
tn_status bucket_wait(bucket *sent);
