/* E2B's API, as a front end on src/api. docs/e2b.md says what it supports.
 *
 * The SDKs send everything to one address. A request without E2b-Sandbox-Id is for the control API,
 * and has the principal's token as its API key. One with that header is for a service of that
 * sandbox, and has one of the sandbox's tokens. A signed URL and the host name of a port carry
 * their own proof. */
#pragma once

#include "http/routes.h"

/* Adds the API to the routes, before routes_open. */
struct e2b *e2b_open(struct routes *routes);

/* Call it after the loop has ended. Takes NULL. */
void e2b_free(struct e2b *e2b);
