/* The agent as a microVM's init. It brings the machine to where a hosted one begins: the image as
 * the root, and the stream on stdio. */
#pragma once

/* Returns the agent's arguments in a child. When that has ended, init turns the machine off. */
char **boot(void);
