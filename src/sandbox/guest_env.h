/* Builds the guest agent's "setup" request. None of it is secret. */
#pragma once

#include "sandbox/core/sandbox.h"

/* The limits and options. */
json_t *guest_env_arguments(const struct sandbox *box);

/* What ordinary programs need to use the proxy: environment variables, configuration files, the
 * allowed hosts and the CA certificates. */
json_t *guest_env_body(const struct sandbox *box);

/* Checks variables that a client gave. With `for_shell`, a shell must be able to name them. */
int guest_env_check(json_t *variables, bool for_shell, struct error *err);

/* Whether code may reach any host. Until then it gets no CA certificates, which saves time. */
bool guest_env_is_connected(const struct sandbox *box);

/* The body of "set_hosts". */
json_t *guest_env_hosts_body(const struct sandbox *box, bool was_connected);
