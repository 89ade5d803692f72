/* Before dpkg replaces a file, it makes a hard link to it as a backup. The kernel refuses that for
 * a file whose owner the sandbox cannot act for, such as the host's root. */
#pragma once

/* Reads paths from stdin, one on each line, and replaces each such file with a copy. */
_Noreturn void copy_up_main(void);
