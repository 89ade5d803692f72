/* Input: a path on the first line, then a .gitignore. Checks that a later line has the last word.
 */
#include "helper/project/patterns.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    __attribute__((cleanup(patterns_clear))) struct patterns patterns = { 0 };
    patterns.ignores_case = input.length % 2;
    auto_free char *path = take_line(&input);
    patterns_add(&patterns, input.data);
    patterns_match(&patterns, path, false);
    patterns_match(&patterns, path, true);
    patterns_add(&patterns, "!*\n");
    check(patterns_match(&patterns, path, false) == MATCH_NEGATED);
}
