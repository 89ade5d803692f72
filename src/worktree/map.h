/* A hash table for the hundreds of thousands of paths or object ids in a project, which a JSON
 * object would copy and allocate one by one. A zeroed struct is empty. */
#pragma once

#include <stdint.h>
#include <string.h>

struct map {
    struct map_slot *slots;
    size_t capacity, count;
    uint64_t seed;
};

/* Returns NULL if the key is absent. */
void *map_get(const struct map *map, const void *key, size_t length);

/* Adds or replaces a value. The key is borrowed, and must outlast the map. */
void map_put(struct map *map, const void *key, size_t length, void *value);

/* Makes room for this many entries in all, to save growing step by step. */
void map_reserve(struct map *map, size_t count);

void map_clear(struct map *map);
#define auto_map __attribute__((cleanup(map_clear)))

static inline void *map_get_text(const struct map *map, const char *key)
{
    return map_get(map, key, strlen(key));
}

static inline void map_put_text(struct map *map, const char *key, void *value)
{
    map_put(map, key, strlen(key), value);
}
