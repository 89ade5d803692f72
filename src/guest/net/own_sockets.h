/* Tells the sandbox's Unix sockets from the host's, which a mount may show beside them. A socket is
 * the sandbox's if the kernel lists it for the sandbox's network namespace. */
#pragma once

#include <stdbool.h>

/* Says that the host's sockets may be in sight, and that Landlock does not guard them. Takes a
 * NETLINK_SOCK_DIAG socket, or -1: the guest agent's seccomp filter forbids opening one later. */
void own_sockets_ask_for_guard(int diag_socket);
bool own_sockets_need_guard(void);

bool own_sockets_can_list(void);

/* `file` is an O_PATH descriptor. */
bool own_sockets_include(int file);
