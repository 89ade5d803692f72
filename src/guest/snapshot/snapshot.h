/* The sandbox's half of saving and restoring a snapshot. It works on the sandbox's folders as the
 * back end keeps them, where no host folder is mounted and code cannot see work in progress. */
#pragma once

/* Finishes a restore that the last agent's death cut short. Call it before any code runs. */
void snapshot_recover(void);

/* The folder that holds a second set of files while a restore is under way, or NULL. */
const char *snapshot_busy_directory(void);
