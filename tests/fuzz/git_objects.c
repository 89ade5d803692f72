/* Input: a type, then an object of that type; or 0, a byte that says which of a pack's first
 * objects are wanted, its index with a 2-byte length, and the pack. Checks only for crashes. The
 * index's table of counts is given as its last byte. */
#include <git2/sys/mempack.h>
#include <sys/mman.h>

#include "helper/git/history.h"
#include "os/fd.h"
#include "tests/fuzz/fuzz.h"

static void write_file(const char *path, const char *suffix, const struct buffer *content)
{
    auto_free char *name = xasprintf("%s%s", path, suffix);
    auto_fd int fd = creat(name, 0600);
    check(write_all(fd, content->data, content->length) == 0);
}

static void remove_file(const char *path, const char *suffix)
{
    auto_free char *name = xasprintf("%s%s", path, suffix);
    unlink(name);
}

static void send_pack(struct buffer input, git_odb *odb, struct packer *packer)
{
    auto_free char *path = xasprintf("/tmp/sandpit-fuzz-pack-%d", getpid());
    auto_buffer struct buffer index = { 0 };
    uint8_t wanted = take_byte(&input);
    size_t length = (size_t)take_byte(&input) << 8;
    struct buffer given = take_bytes(&input, length | take_byte(&input));
    buffer_append(&index, (char[8 + 256 * 4 - 1]){ "\377tOc\0\0\0\2" }, 8 + 256 * 4 - 1);
    buffer_append(&index, given.data, given.length);
    write_file(path, ".idx", &index);
    write_file(path, ".pack", &input);
    struct packfile *pack = packfile_open(path);
    remove_file(path, ".idx");
    remove_file(path, ".pack");
    if (!pack)
        return;
    for (uint32_t i = 0; i < pack->count; i++)
        pack->is_wanted[i] = wanted >> i % 8 & 1;
    packfile_send(pack, odb, false, packer);
    packfile_close(pack);
}

static void follow(git_object_t type, struct buffer input, git_odb *odb, struct packer *packer)
{
    struct history history = { .odb = odb };
    git_oid id;
    bool is_wanted = false;
    check(git_odb_write(&id, odb, input.data, input.length, type) == 0);
    map_put(&history.objects, &id, OID_SIZE, &is_wanted);
    check(history_add(&history, &id, type) && history_send(&history, packer) == 0);
    map_clear(&history.objects);
    buffer_clear(&history.pending);
}

void fuzz(struct buffer input)
{
    auto_git(odb) *odb = NULL;
    git_odb_backend *memory;
    check(git_libgit2_init() > 0 && git_odb_new(&odb) == 0 && git_mempack_new(&memory) == 0 &&
          git_odb_add_backend(odb, memory, 1) == 0);
    struct packer packer = { .out = fopen("/dev/null", "we"), .room = MIB, .limit = MIB };
    git_object_t type = take_byte(&input) % 5;
    if (type == 0)
        send_pack(input, odb, &packer);
    else
        follow(type, input, odb, &packer);
    fclose(packer.out);
}
