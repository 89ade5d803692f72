/* A writable system for the sandboxes of a root server, so that apt works inside. What code changes
 * in /usr, /etc and /var goes to the sandbox's own folders, and the host's stay as they are. */
#pragma once

#include "backends/native/handover.h"
#include "backends/native/layout.h"

/* Makes the layout from the plain one. It stays empty if this host cannot have it. */
void layers_plan(struct layout *layered, const struct layout *plain);

/* In the server, before the sandbox's folders are made. They describe one state of the host's
 * packages, and are removed if that has changed. True if an installation was lost by that. */
bool layers_drop_if_stale(int files);

/* In the server: makes the folders for each layer, and hands over the host's part of it. Returns -1
 * and sets errno. */
int layers_prepare(int files, struct handover *handover);

/* Between clone and exec, from the host's root. Returns a detached mount, or -1 with errno. */
int layers_mount(const struct entry *entry, int lower);

/* Where the sandbox's folders must be attached for that. Any folder of the host's would do. */
#define LAYERS_STAGE "/dev"
