/* The agent may open the sandbox's files whatever their modes, to measure and save them. It does so
 * only between these calls, so that the file tools can do no more than code can. */
#pragma once

void privilege_raise(void);
void privilege_lower(void);

/* In a child, before exec: leaves it with no more than code in the sandbox has. */
int privilege_drop(void);

/* For an agent that confines itself. The first puts all that it has into effect. The second keeps
 * only what it needs, and leaves its children none. Both return -1 with errno. */
int privilege_raise_all(void);
int privilege_trim(void);
