#include "worktree/map.h"

#include <sys/random.h>

#include "archive/checksum.h"
#include "base/memory.h"

struct map_slot {
    const void *key; /* NULL if the slot is free */
    void *value;
    uint32_t hash, length;
};

static struct map_slot *find(const struct map *map, const void *key, size_t length, uint32_t hash)
{
    for (size_t at = hash;; at++) {
        struct map_slot *slot = &map->slots[at & (map->capacity - 1)];
        if (!slot->key ||
            (slot->hash == hash && slot->length == length && memcmp(slot->key, key, length) == 0))
            return slot;
    }
}

static uint32_t hash_of(const struct map *map, const void *key, size_t length)
{
    return (uint32_t)checksum_bytes(map->seed, key, length);
}

void *map_get(const struct map *map, const void *key, size_t length)
{
    return map->count > 0 ? find(map, key, length, hash_of(map, key, length))->value : NULL;
}

void map_reserve(struct map *map, size_t count)
{
    if (count * 3 <= map->capacity * 2)
        return;
    struct map old = *map;
    if (!old.slots) /* a sandbox chooses the keys, and must not be able to make them collide */
        (void)!getrandom(&map->seed, sizeof map->seed, 0);
    for (map->capacity = 16; count * 3 > map->capacity * 2;)
        map->capacity *= 2;
    map->slots = xzalloc(map->capacity * sizeof *map->slots);
    for (size_t i = 0; old.slots && i < old.capacity; i++)
        if (old.slots[i].key)
            *find(map, old.slots[i].key, old.slots[i].length, old.slots[i].hash) = old.slots[i];
    free(old.slots);
}

void map_put(struct map *map, const void *key, size_t length, void *value)
{
    map_reserve(map, map->count + 1);
    uint32_t hash = hash_of(map, key, length);
    struct map_slot *slot = find(map, key, length, hash);
    if (!slot->key)
        map->count++;
    *slot = (struct map_slot){ key, value, hash, (uint32_t)length };
}

void map_clear(struct map *map)
{
    free(map->slots);
    *map = (struct map){ 0 };
}
