/* Shows programs the sandbox's memory in place of the host's, so that they size their heaps and
 * caches to fit. They ask in two ways:
 *
 * - `free`, psutil and Node read /proc/meminfo. The native backend mounts a plain file there,
 *   which this module rewrites whenever usage is sampled.
 * - Java, DuckDB, sort and xz call sysinfo(), mostly through sysconf(). The seccomp filter of
 *   connect_notify.h hands those calls to this module.
 *
 * Neither enforces anything. On other backends, there is no such file and this does nothing. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/sysinfo.h>

/* The filter lets sysinfo() through if it has this as a second argument. */
#define MEMINFO_HOST_TOKEN 0x73616e64U

/* Takes the file, if the backend has provided it. Call this before any code runs. */
void meminfo_open(void);
bool meminfo_is_open(void);

/* Takes the bytes that processes use, and those in shared memory files. */
void meminfo_update(uint64_t anonymous, uint64_t shared);

/* Writes the result of a sysinfo() call to its caller's memory. Returns false if it cannot. */
bool meminfo_answer(const struct seccomp_notif *call);

/* The host's figures. The guest agent must use this, since it cannot answer its own sysinfo(). */
struct sysinfo meminfo_of_host(void);
