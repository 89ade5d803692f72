/* Copies a file's contents in the kernel. */
#pragma once

/* Makes `to` share the blocks of `from`. Most file systems cannot. */
int file_reflink(int from, int to);

/* Copies all of `from` into the empty file `to`, by a reflink if it can, and keeps its holes. If
 * `from` shrinks meanwhile, the copy is padded. Returns -1 with errno. */
int file_copy_contents(int from, int to);
