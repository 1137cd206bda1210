/* The core's locks. The child of a fork finds each of them unlocked, since a thread that held one
 * does not exist there. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

typedef struct mutex {
    pthread_mutex_t inner;
    bool is_recursive;
    struct mutex *next, **link; /* among all that exist */
} mutex;

void mutex_init(mutex *made, bool is_recursive);
void mutex_destroy(mutex *unused);

static inline void mutex_lock(mutex *lock)
{
    pthread_mutex_lock(&lock->inner);
}

static inline void mutex_unlock(mutex *lock)
{
    pthread_mutex_unlock(&lock->inner);
}

/* Declares a mutex that lasts as long as the library. */
#define STATIC_MUTEX(name, is_recursive)                                                           \
    static mutex name;                                                                             \
    __attribute__((constructor)) static void init_##name(void)                                     \
    {                                                                                              \
        mutex_init(&(name), is_recursive);                                                         \
    }                                                                                              \
    static mutex name

/* How many forks lie between the process that loaded the library and this one. */
unsigned fork_depth(void);
