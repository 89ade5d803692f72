/* Stops the other threads of this process for a fork, and starts them again in the copy. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Where glibc keeps what the kernel must know about a thread. Mirrored in _sandpit/threads.py. */
struct thread_layout {
    int *tid;            /* the id that glibc has cached for the calling thread */
    int64_t clears_tid;  /* whether that is also the word that pthread_join waits on */
    int64_t rseq_offset; /* from the thread pointer */
    int64_t rseq_size;   /* 0 if glibc has not registered restartable sequences */
};

/* Returns 0 once every other thread is parked. On failure all threads resume, and the result is
 * -ENOTSUP if they could never be revived, or another error if a retry may work. */
int threads_park(const struct thread_layout *layout);

/* In the original: resumes the parked threads. */
void threads_unpark(void);

/* Forks without running any atfork handler. The child's exit sends no signal, so waiting for it
 * takes __WALL. Returns as fork does, or a negative error number. */
long threads_fork(void);

/* While the threads are parked. The id is the highest that glibc has cached for any thread. */
bool threads_any_parked(void);
int threads_last_id(void);

/* In a process that was restored from an image: makes the calling thread the one that parked the
 * others. */
void threads_adopt_process(void);

/* In a copy: starts the threads that were parked. Those that were waiting for a descriptor or a
 * child are held until threads_release_held. Returns 0 or a negative error number. */
int threads_revive(void);

void threads_release_held(void);
