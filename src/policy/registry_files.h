/* The settings that --allow-registries writes in a sandbox's home directory, because their programs
 * look nowhere else. Unlike the other generated files, these outlast a stop. */
#pragma once

#include "wire/protocol.h"

#define REGISTRY_CARGO_CONFIG GUEST_HOME "/.cargo/config.toml"
#define REGISTRY_MAVEN_SETTINGS GUEST_HOME "/.m2/settings.xml"
