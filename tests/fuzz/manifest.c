/* Input: a snapshot's manifest. Checks that it is accepted only with the right version and file
 * size, and that a rejection has a message. */
#include "store/snapshots.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    uint64_t size = SNAPSHOT_MANIFEST_SIZE - 2 + (uint64_t)take_byte(&input);
    struct error err = { 0 };
    json_auto_t *manifest =
        snapshot_parse_manifest(buffer_text(&input), input.length, size, "name", &err);
    if (!manifest) {
        check(err.code == ERR_UNAVAILABLE && strstr(err.message, "'name'"));
        return;
    }
    if (json_get_count(manifest, "version", 0) == SNAPSHOT_VERSION) {
        check(json_get_string(manifest, "top", NULL));
    } else {
        check(json_get_count(manifest, "version", 0) == ARCHIVE_VERSION);
        check(json_get_count(manifest, "bytes", 0) + SNAPSHOT_MANIFEST_SIZE == size);
    }
    check(strlen(json_get_string(manifest, "id", "")) < ID_SIZE);
}
