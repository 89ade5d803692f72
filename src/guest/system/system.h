/* Lets code change the system of a container or a machine, and keeps those changes across stops.
 * writable_system.c gives the theory of operation. On the native backend, these functions do
 * nothing. */
#pragma once

#include <stdbool.h>

/* Below the sandbox's `files`. The last is a symlink that a restore makes when it replaces the
 * mirror; its target is system_image_id. */
#define SYSTEM_SAVED "logs/system-1" /* the number is the format's version */
#define SYSTEM_MIRROR SYSTEM_SAVED "/root"
#define SYSTEM_LISTINGS SYSTEM_SAVED "/listings"
#define SYSTEM_MIRROR_REPLACED SYSTEM_SAVED "/replaced"

/* Call this once the guest agent has made its own changes to the system, and has guest.files. */
void system_init(void);
bool system_is_mirrored(void);

/* Names the system as the image has it. This blocks. */
const char *system_image_id(void);

/* For a root that is a read-only mount: the socket on which to ask for overlays (init/overlay.h).
 */
void system_use_overlays(int socket);

/* Calls `done` once, with NULL or a sentence that has the cause and the remedy. */
void system_make_writable(void (*done)(const char *error));

/* Whether an earlier start has left changes, for the op "restore_system" to bring back. */
bool system_needs_restore(void);

/* Looks for changes that code has made without sudo. Returns true until they are being mirrored. */
bool system_is_catching_up(void);

/* Call this when code or a request may have changed something. */
void system_save_soon(void);

/* Call this before a child packs all of the sandbox's files, and system_save_now in that child. */
void system_leave_saving_to_child(void);
void system_save_now(int files);

/* Call the first before the sandbox's processes are killed, and the second before exiting. */
void system_shut_down(void);
void system_save_last(void);
