/* Code may give its own servers names in /etc/hosts. A program that uses the proxy leaves the
 * lookup to it, so the server has to learn those names. */
#pragma once

#include "base/json.h"

/* Returns an object whose keys are the added names for 127.0.0.1 and ::1, in lower case. */
json_t *hosts_file_local_names(void);

/* The same for the text of such a file, which this overwrites. */
json_t *hosts_file_parse(char *text);
