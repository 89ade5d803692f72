/* Input: text from /proc. Checks that the parser in the Python standby's library agrees with
 * strtoull. */
#include <ctype.h>

#include "guest/drivers/python/native/system.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    const char *text = buffer_text(&input), *cursor = text;
    for (uint64_t value; parse_field(&cursor, "data:", 16, &value);)
        check(cursor <= text + strlen(text));

    cursor = text;
    uint64_t value = parse_unsigned(&cursor, 10);
    if (isdigit((unsigned char)*text) && strncmp(text, "0x", 2) != 0 && cursor - text < 19) {
        check(value == strtoull(text, NULL, 10));
        check(strtoull(text_with_number("", (long)value, "").text, NULL, 10) == value);
    }
}
