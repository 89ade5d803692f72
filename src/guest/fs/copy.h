/* The sandbox's half of a copy, a clone or a look at pictures. The other half is the server's
 * helper. */
#pragma once

/* The agent runs itself again for a copy, as `sandpit-agent copy ARGS`, so that the disk does not
 * hold up its loop. The tunnel is on stdin and stdout. */
_Noreturn void copy_main(const char *args);
