/* The guest agent's capabilities. To measure and save the sandbox's files it must open them
 * whatever their modes. It can do so only between privilege_raise and privilege_lower, so the file
 * tools have no more access than code has. */
#pragma once

void privilege_raise(void);
void privilege_lower(void);

/* For a child, before exec: drops all that code in the sandbox must not have. */
int privilege_drop(void);

/* For a guest agent that confines itself. privilege_raise_all makes every permitted capability
 * effective. privilege_trim keeps only the needed ones, and leaves children none. Both return -1
 * with errno on failure. */
int privilege_raise_all(void);
int privilege_trim(void);
