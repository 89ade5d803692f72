/* The guest agent as a microVM's init. It brings the VM to the state in which a hosted machine
 * starts: the image is the root, and the stream is on stdio. */
#pragma once

/* Forks, and returns the guest agent's argv in the child. The parent turns the VM off when the
 * child exits. */
char **vm_init(void);
