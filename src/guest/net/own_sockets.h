/* Distinguishes the sandbox's Unix sockets from host sockets that a mount exposes. A socket is the
 * sandbox's if the kernel lists it in the sandbox's network namespace. */
#pragma once

#include <stdbool.h>

/* Records that host sockets may be visible and that Landlock does not guard them. Takes ownership
 * of a NETLINK_SOCK_DIAG socket, or -1, because the guest agent's seccomp filter forbids opening
 * one later. */
void own_sockets_ask_for_guard(int diag_socket);
bool own_sockets_need_guard(void);

bool own_sockets_can_list(void);

/* `file` is an O_PATH descriptor. */
bool own_sockets_include(int file);
