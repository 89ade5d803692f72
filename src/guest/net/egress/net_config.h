/* Writes the files that configure package registries and trusted CA certificates. */
#pragma once

#include "base/json.h"
#include "wire/protocol.h"

#define NET_CONFIG_JAVA_TRUSTSTORE GUEST_NETWORK "/truststore.p12"

/* Returns -1 with errno. */
int net_config_write(const json_t *settings);

/* The paths in /etc that the above has written, or NULL. */
const json_t *net_config_system_files(void);
