/* Intercepts connect() in the sandbox, through seccomp user notification.
 *
 * A process can have only one notifying filter, so this one has two users. The handler sees each
 * connect() first. Where socket_guard.h is needed, that then gets each call that the handler has
 * let continue, and each send that can name an address. The same filter hands sysinfo() to
 * meminfo.h. */
#pragma once

#include <linux/seccomp.h>
#include <stdbool.h>

/* Returns an errno for the call, or CONNECT_CONTINUE to run the call unchanged. */
typedef int connect_handler(const struct seccomp_notif *call);
#define CONNECT_CONTINUE 0

/* The filter covers the guest agent and every process that it starts afterwards. Returns -1 if the
 * kernel or the container does not allow it. */
int connect_notify_start(connect_handler *handler);

/* True if the filter also runs the guard that own_sockets_need_guard asks for. */
bool connect_notify_is_guarding(void);
