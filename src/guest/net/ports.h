/* Finds listening TCP ports in the sandbox. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether something in the sandbox listens on this TCP port, at any address. */
bool ports_is_listening(uint16_t port);
