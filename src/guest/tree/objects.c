/* A hash table with linear probing. No object is empty, so a size of 0 marks a free slot. */
#include "guest/tree/objects.h"

#include "archive/checksum.h"

#define MIN_SLOTS 256

static struct object *slots;
static size_t slot_count, object_count;

struct content content_of(const void *bytes, size_t length)
{
    return (struct content){ checksum_bytes(0, bytes, length), (uint32_t)length };
}

static struct object *slot_for(struct content content)
{
    for (uint64_t i = content.hash;; i++) {
        struct object *slot = &slots[i & (slot_count - 1)];
        if (slot->content.size == 0 || content_equals(slot->content, content))
            return slot;
    }
}

void objects_reserve(size_t count)
{
    size_t old_count = slot_count, wanted = MAX(slot_count, MIN_SLOTS);
    while (wanted / 4 * 3 < count)
        wanted *= 2;
    if (wanted == old_count)
        return;
    auto_free struct object *old = slots;
    slot_count = wanted;
    slots = xzalloc(slot_count * sizeof *slots);
    for (size_t i = 0; i < old_count; i++)
        if (old[i].content.size > 0)
            *slot_for(old[i].content) = old[i];
}

struct object *objects_add(struct content content)
{
    objects_reserve(object_count + 1);
    struct object *object = slot_for(content);
    if (object->content.size == 0)
        object_count++;
    object->content = content;
    return object;
}

struct object *objects_find_stored(struct content content)
{
    struct object *object = slots ? slot_for(content) : NULL;
    return object && object->location.length > 0 ? object : NULL;
}

static void mark_used(struct content content)
{
    struct object *object = objects_find_stored(content);
    if (object)
        object->is_used = true;
}

void objects_mark_used(const struct node *tree)
{
    if (tree->has_listing)
        mark_used(tree->listing);
    for (uint32_t i = 0; i < tree->count; i++)
        if (S_ISDIR(tree->mode))
            objects_mark_used(tree->children[i]);
        else
            mark_used(tree->chunks[i].content);
}

struct object *objects_next(struct object *previous)
{
    for (size_t i = previous ? (size_t)(previous - slots) + 1 : 0; i < slot_count; i++)
        if (slots[i].content.size > 0)
            return &slots[i];
    return NULL;
}

void objects_clear(void)
{
    free(slots);
    slots = NULL;
    slot_count = object_count = 0;
}
