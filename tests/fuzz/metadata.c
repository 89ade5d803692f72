/* Input: a sandbox's sandbox.json. Checks that what is saved from it is read back unchanged, and
 * that the save keeps every unknown member. */
#include "store/metadata.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    json_auto_t *record = json_parse_object(buffer_text(&input), input.length);
    if (!record)
        return;
    auto_metadata struct sandbox_metadata *first = metadata_from_json(record);
    json_auto_t *saved = metadata_to_json(first);
    auto_metadata struct sandbox_metadata *second = metadata_from_json(saved);
    json_auto_t *saved_again = metadata_to_json(second);

    check(json_get_count(saved, "version", 0) == METADATA_VERSION);
    check(json_equal(saved, saved_again));
    check(json_equal(first->unknown, second->unknown));
}
