/* What a sandbox is told at its start so that ordinary programs find their way out: variables,
 * settings files, the allowed hosts and the authorities to trust. None of it is secret. */
#pragma once

#include "sandbox/core/sandbox.h"

/* The body of the agent's "setup". */
json_t *provision_for(const struct sandbox *box);

/* The arguments of that request. */
json_t *provision_settings(const struct sandbox *box);
