/* Shares a list of tasks among the caller and some short-lived threads. */
#include "base/parallel.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

enum { MOST_THREADS = 127 };

typedef struct task_list {
    void (*task)(void *context, size_t index);
    void *context;
    size_t count;
    atomic_size_t next;
} task_list;

static void *work(void *argument)
{
    task_list *list = argument;
    for (size_t i = list->next++; i < list->count; i = list->next++)
        list->task(list->context, i);
    return NULL;
}

size_t count_cores(void)
{
    cpu_set_t allowed;
    return sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? (size_t)CPU_COUNT(&allowed) : 1;
}

void in_parallel(void (*task)(void *context, size_t index), void *context, size_t count)
{
    task_list list = {task, context, count, 0};
    size_t cores = count > 1 ? count_cores() : 1;
    /* The calling thread takes tasks too, so all get done even if no other thread starts. */
    pthread_t others[MOST_THREADS];
    size_t started = 0;
    while (started + 1 < count && started + 1 < cores && started < MOST_THREADS &&
           pthread_create(&others[started], NULL, work, &list) == 0)
        started++;
    work(&list);
    while (started > 0)
        pthread_join(others[--started], NULL);
}
