/* The command `sudo`, which is the guest agent's executable run by code. It has no privilege of its
 * own. What it does depends on the sandbox's ids:
 *
 * - Where code is root already, it only switches to the requested user.
 * - With subordinate ids, it has the guest agent run it again as root (real_root.h).
 * - With a single id, it installs a seccomp filter under which the process appears to be root, and
 *   changes of owner or id succeed without effect. The user owns the system's directories, so that
 *   is all that a package manager needs. */
#pragma once

/* argv[0] is "sudo". */
_Noreturn void sudo_main(int argc, char **argv);
