/* The ports of a hosted machine that the provider's public URLs lead to. The sandbox has a network
 * of its own, so a visitor gets only to a port that the server has published. */
#pragma once

/* While the agent is still on the machine's network. Returns -1 with errno. */
int porch_open(void);
