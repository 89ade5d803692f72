#include "guest/drivers/python/native/semaphores.h"

#include <semaphore.h>
#include <string.h>

#include "guest/drivers/python/native/system.h"

#define MAX_SEMAPHORES 16384
#define MAX_MAPS_BYTES (8 << 20)

static struct {
    void *address;
    char bytes[sizeof(sem_t)];
} saved[MAX_SEMAPHORES];
static size_t saved_count;

int semaphores_record(bool are_private)
{
    static char maps[MAX_MAPS_BYTES];
    saved_count = 0;
    if (!are_private)
        return 0;
    if (!read_text("/proc/self/maps", maps, sizeof maps))
        return -EIO;

    for (const char *name = maps; (name = strstr(name, " /dev/shm/sem.")); name++) {
        if (saved_count == MAX_SEMAPHORES)
            return -ENOBUFS;
        const char *line = name;
        while (line > maps && line[-1] != '\n')
            line--;
        void *address = to_pointer(parse_unsigned(&line, 16));
        if (strncmp(strchr(line, ' '), " rw-s ", 6) != 0)
            continue;
        saved[saved_count].address = address;
        memcpy(saved[saved_count++].bytes, address, sizeof(sem_t));
    }
    return 0;
}

void semaphores_restore(void)
{
    for (size_t i = 0; i < saved_count; i++)
        memcpy(saved[i].address, saved[i].bytes, sizeof(sem_t));
}
