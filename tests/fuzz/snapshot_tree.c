/* Input: a byte that chooses the parser, then a listing, an index or a reference. Checks that no
 * accepted name can lead out of its directory, and that a listing survives being stored again. */
#include "guest/tree/index.h"
#include "guest/tree/listing.h"
#include "tests/fuzz/fuzz.h"

static void check_names(const struct node *directory)
{
    for (uint32_t i = 0; S_ISDIR(directory->mode) && i < directory->count; i++) {
        const struct node *child = directory->children[i];
        check(*child->name && !strchr(child->name, '/') && !streq(child->name, ".."));
        check(node_child(directory, child->name) == child);
        check_names(child);
    }
}

static void check_listing(struct buffer input)
{
    struct node *first = node_new("first", S_IFDIR), *second = node_new("second", S_IFDIR);
    if (!listing_parse(first, input.data, input.length))
        return;
    check_names(first);
    auto_buffer struct buffer stored = { 0 }, again = { 0 };
    check(listing_encode(first, &stored) && listing_parse(second, stored.data, stored.length));
    check(listing_encode(second, &again) && same_bytes(&stored, &again));
}

void fuzz(struct buffer input)
{
    uint8_t parser = take_byte(&input) % 3;
    if (parser == 0) {
        check_listing(input);
    } else if (parser == 1) {
        struct node *trees = index_parse(buffer_text(&input), input.length);
        check_names(trees);
        listing_find_stored(trees);
    } else {
        const struct node *top = reference_parse(buffer_text(&input), "top");
        check(!top || top->listing.size == 0 || objects_find_stored(top->listing));
    }
    node_free_all();
    objects_clear();
}
