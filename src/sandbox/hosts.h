/* Changes the hosts that running sandboxes may reach. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Applies a change to the policy, the grants or the sandbox's metadata, and closes the connections
 * that are no longer allowed. */
void hosts_update(struct sandbox *box);
void hosts_update_all(struct manager *manager);

/* Records a grant in the metadata. The caller saves that, and updates the sandbox if it runs. */
int hosts_grant(struct sandbox_metadata *metadata, const char *rule, bool public_only,
                struct error *err);

/* Returns false if the principal had no such grant. */
bool hosts_revoke_from_principal(struct manager *manager, const char *principal, const char *rule);

/* Allows the public addresses of a host to the sandbox's principal, until the server exits. */
void hosts_grant_to_principal(struct sandbox *box, const char *rule);
