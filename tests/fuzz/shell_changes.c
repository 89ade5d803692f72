/* Input: a variable of the environment on a line, and then a record of bash's state. Checks that
 * the changes are a record too. */
#include "guest/exec/shell_changes.h"

#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    auto_free char *variable = take_line(&input);
    char *const environment[] = { variable, "PATH=/usr/bin:/bin", NULL };
    auto_buffer struct buffer record = { 0 }, changes = { 0 }, again = { 0 };
    buffer_append(&record, input.data, input.length);
    if (shell_changes_extract(&record, environment, &changes))
        check(shell_changes_extract(&changes, environment, &again));
    shell_changes_are_reversible(&changes);
}
