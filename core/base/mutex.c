/* The list of all mutexes, which are made anew in the child of a fork. */
#include "base/mutex.h"

static pthread_mutex_t list_lock = PTHREAD_MUTEX_INITIALIZER;
static mutex *all_mutexes;
static unsigned forks;

static void lock_list(void)
{
    pthread_mutex_lock(&list_lock);
}

static void unlock_list(void)
{
    pthread_mutex_unlock(&list_lock);
}

static void reset(mutex *lock)
{
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    if (lock->is_recursive)
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&lock->inner, &attributes);
    pthread_mutexattr_destroy(&attributes);
}

/* Taking every lock before the fork instead could deadlock, because drivers fork to run their
 * compilers while we wait for them under a lock. */
static void reset_in_child(void)
{
    forks++;
    for (mutex *each = all_mutexes; each; each = each->next)
        reset(each);
    unlock_list();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_list, unlock_list, reset_in_child);
}

unsigned fork_depth(void)
{
    return forks;
}

void mutex_init(mutex *made, bool is_recursive)
{
    made->is_recursive = is_recursive;
    reset(made);
    lock_list();
    made->link = &all_mutexes;
    made->next = all_mutexes;
    if (made->next)
        made->next->link = &made->next;
    all_mutexes = made;
    unlock_list();
}

void mutex_destroy(mutex *unused)
{
    lock_list();
    *unused->link = unused->next;
    if (unused->next)
        unused->next->link = unused->link;
    unlock_list();
    pthread_mutex_destroy(&unused->inner);
}
