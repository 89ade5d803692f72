/* Listeners on the host, or a provider's public URLs, that lead to ports in a sandbox. They close
 * with it. */
#pragma once

#include "sandbox/core/sandbox.h"

/* Returns the URL, which is the same for as long as the port stays exposed. `reached_at` is
 * the host by which a remote caller knows this server, or NULL. */
const char *port_expose(struct sandbox *box, uint16_t number, const char *reached_at,
                        struct error *err);

/* Closes the listener and its connections. False if there was none. */
bool port_close(struct sandbox *box, uint16_t number);

/* Whether the exposed ports have a provider's public URLs. */
bool ports_are_public(const struct sandbox *box);

/* [{port, url}] */
json_t *ports_describe(const struct sandbox *box);

/* If the URL is one of the exposed ones, returns the same page's URL inside. The caller frees it.
 */
char *port_url_inside(const struct sandbox *box, const char *url);
