/* Maven's part of --allow-registries: allows the mirrors and repositories in the host's
 * settings.xml, and writes one for sandboxes that has no credentials. */
#pragma once

#include "policy/policy.h"

/* Does nothing unless the host has mvn, gradle or a settings.xml. */
void maven_find_registries(struct policy *policy);

/* `files` is an array of parsed settings (xml.h), the one that takes precedence first. */
void maven_apply_settings(struct policy *policy, const json_t *files);
