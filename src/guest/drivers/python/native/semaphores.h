/* Rolls back the POSIX semaphores behind multiprocessing's locks. They are in shared memory, so a
 * revived thread would otherwise release one twice, or wait for one that the original died with. */
#pragma once

#include <stdbool.h>

/* In the original, with its threads parked. If other processes use the semaphores, their values
 * must stay, and none is recorded. Returns 0 or a negative error number. */
int semaphores_record(bool are_private);

/* In the copy, once the original is dead. */
void semaphores_restore(void);
