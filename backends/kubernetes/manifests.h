/* The Kubernetes objects that sandpit creates. */
#pragma once

#include "backends/common/guest_config.h"

#define POLICY_NAME "sandpit-deny-all"
/* Added to a pod's deadline of twice --max-lifetime. A warm sandbox may wait in the pool for one
 * lifetime before its own begins. */
#define DEADLINE_SLACK_S 900

json_t *manifest_network_policy(void);
json_t *manifest_pod(const struct guest_config *config, const char *name, json_t *labels);

/* The command for `kubectl exec`. It reads the guest agent from stdin and runs that copy in handoff
 * mode, which passes its stdio to the guest agent that is the pod's first process. */
json_t *manifest_upload_command(const struct guest_config *config);
