/* What the cluster is asked to make. */
#pragma once

#include "backends/common/guest_config.h"

#define POLICY_NAME "sandpit-deny-all"
/* Beyond twice --max-lifetime, as a spare may wait for one of those before its own begins. */
#define DEADLINE_SLACK_S 900

json_t *manifest_network_policy(void);
json_t *manifest_pod(const struct guest_config *config, const char *name, json_t *labels);

/* What `kubectl exec` runs there: it takes the agent from stdin, and then runs it as the
 * porter, which hands its stdio to the agent that is the pod's first process. */
json_t *manifest_upload_command(const struct guest_config *config);
