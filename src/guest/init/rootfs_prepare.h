/* What the agent, as root, adds to an image that was not made for it. The image may be hostile and
 * a host folder mounted, so no link is followed. */
#pragma once

/* Accounts, names and variables. What cannot be added is left out. */
void rootfs_prepare_system(unsigned uid, unsigned gid);

/* Gives the sandbox's own folders to its user. Returns `files`, opened, or -1 with errno. */
int rootfs_prepare_directories(const char *files, unsigned uid, unsigned gid);
