/* Input: a git configuration file. Checks that a setting appended to it is always found. */
#include "backends/common/mounts/git_config.h"
#include "tests/fuzz/fuzz.h"

static void note_last(void *ctx, const char *name, const char *value)
{
    check(strchr(name, '.'));
    *(bool *)ctx = streq(name, "core.hookspath") && streq(value, "a b");
}

void fuzz(struct buffer input)
{
    bool is_found = false;
    auto_free char *exact = memcpy(xmalloc(input.length), input.data, input.length);
    git_config_parse(exact, input.length, note_last, &is_found);

    auto_buffer struct buffer longer = { 0 };
    buffer_append(&longer, input.data, input.length);
    buffer_puts(&longer, "\n\n[Core]\nhooksPath = \"a \"b ; why\n");
    git_config_parse(longer.data, longer.length, note_last, &is_found);
    check(is_found);
}
