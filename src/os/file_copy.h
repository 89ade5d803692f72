/* Copies a file's contents in the kernel. */
#pragma once

/* Copies all of `from` into the empty file `to`, and keeps its holes. If `from` shrinks meanwhile,
 * the copy is padded. Returns -1 with errno. */
int file_copy_contents(int from, int to);
