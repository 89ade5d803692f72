/* The guest's side of saving and restoring a snapshot. It works on the directories as the backend
 * stores them, where no host directory is mounted and user code cannot see work in progress. */
#pragma once

/* Finishes a restore that the previous guest agent's death interrupted. Call it before any user
 * code runs. */
void snapshot_recover(void);

/* Returns the directory that holds a second set of files during a restore, or NULL. */
const char *snapshot_busy_directory(void);
