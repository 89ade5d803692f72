/* Runs sudo's commands as the sandbox's root, where it has subordinate ids.
 *
 * Code cannot gain privileges by exec, so the root process has to descend from the guest agent. For
 * each connection to its socket, the guest agent starts a server as root, limited and confined like
 * any other code. The client passes its stdio, directory, arguments and environment. It then
 * forwards signals, and exits as the command does. */
#pragma once

#include <stdbool.h>

#define REAL_ROOT_SERVER "sudo-server" /* the server's first argument */

/* In the guest agent. Returns -1 with errno. */
int real_root_listen(void);

/* In sudo. */
bool real_root_is_available(void);
_Noreturn void real_root_run(char **argv);

/* In the server. Returns only in a child that is set up like the client, with the client's argv. */
void real_root_serve(int *argc, char ***argv);
