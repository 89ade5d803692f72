#include "backends/vm/boot_files.h"

#include <glob.h>
#include <strings.h>

#include "base/memory.h"
#include "base/text.h"
#include "image/digest.h"
#include "os/embedded.h"
#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_MODULE (16 * MIB)

static void pad(struct buffer *cpio)
{
    buffer_append(cpio, "\0\0\0", -cpio->length % 4);
}

/* Appends a file in cpio's "newc" format. */
static void add_file(struct buffer *cpio, const char *name, const char *bytes, size_t length)
{
    buffer_printf(cpio, "070701%08X%08X%016X%08X%08X%08zX%032X%08zX%08X%s", 0, S_IFREG | 0755, 0, 1,
                  0, length, 0, strlen(name) + 1, 0, name);
    buffer_append(cpio, "", 1);
    pad(cpio);
    buffer_append(cpio, bytes, length);
    pad(cpio);
}

static int create(const struct vm *vm, const char *name)
{
    auto_free char *path = xasprintf("%s/%s", vm->directory, name);
    return open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644);
}

static int fail_to_write(const struct vm *vm, struct error *err)
{
    return fail(err, error_code_for_errno(errno), "Cannot write in %s: %m. Free some disk space.",
                vm->directory);
}

static int copy_kernel(const struct vm *vm, struct hasher *hasher, struct error *err)
{
    const char *path = vm->spec->host->vm.kernel;
    auto_fd int from = open(path, O_RDONLY | O_CLOEXEC), to = from < 0 ? -1 : create(vm, VM_KERNEL);
    auto_free char *block = xmalloc(MIB);
    ssize_t count = -1;
    while (from >= 0 && (count = read(from, block, MIB)) > 0) {
        hasher_add(hasher, block, (size_t)count);
        if (to < 0 || write_all(to, block, (size_t)count) < 0)
            return fail_to_write(vm, err);
    }
    return count < 0 ? fail(err, ERR_UNAVAILABLE, "Cannot read the --vm-kernel %s: %m.", path) : 0;
}

/* Returns the modules' names in the initrd, or NULL on failure. */
static json_t *add_modules(const char *directory, struct buffer *cpio, struct hasher *hasher,
                           struct error *err)
{
    json_auto_t *names = json_array();
    auto_free char *pattern = xasprintf("%s/*.ko", directory ?: "");
    __attribute__((cleanup(globfree))) glob_t found = { 0 };
    if (directory && glob(pattern, 0, NULL, &found) != 0) {
        error_set(err, ERR_UNAVAILABLE, "There is no file *.ko in the --vm-modules %s.", directory);
        return NULL;
    }
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_buffer struct buffer module = { 0 };
        const char *name = strrchr(found.gl_pathv[i], '/') + 1;
        if (read_file_at(AT_FDCWD, found.gl_pathv[i], MAX_MODULE, &module) < 0) {
            error_set(err, ERR_UNAVAILABLE, "Cannot read the module %s: %m.", found.gl_pathv[i]);
            return NULL;
        }
        hasher_add(hasher, module.data, module.length);
        add_file(cpio, name, module.data, module.length);
        json_array_append_new(names, json_from_text(name));
    }
    return json_incref(names);
}

static void add_agent(const struct vm *vm, json_t *modules, struct buffer *cpio)
{
    const struct embedded *agent = embedded_get("sandpit-agent");
    json_t *options = guest_config_options(&vm->config);
    json_array_append_new(options, json_string("--unshare"));
    json_auto_t *plan = json_pack("{s:O, s:o, s:O, s:i}", "modules", modules, "options", options,
                                  "env", json_object_get(vm->image.details, "env"), "vsock_port",
                                  vm->monitor->has_vsock ? VM_VSOCK_PORT : 0);
    json_set_count(plan, "memory", vm->config.memory_mb * MIB);
    json_set_count(plan, "pids", vm->spec->limits.pids);
    auto_free char *text = json_dumps(plan, JSON_COMPACT);
    add_file(cpio, GUEST_BOOT_PLAN, text ?: "", strlen(text ?: ""));
    add_file(cpio, "init", agent->data, agent->length);
    add_file(cpio, "TRAILER!!!", "", 0);
}

static int check_pin(const struct vm_settings *settings, const char *digest, struct error *err)
{
    const char *pin = settings->sha256 ?: "";
    pin += starts_with(pin, DIGEST_PREFIX) ? strlen(DIGEST_PREFIX) : 0;
    if (strcasecmp(pin, DIGEST_HEX(digest)) == 0)
        return 0;
    return fail(err, ERR_DENIED,
                "The SHA-256 of the kernel%s is %s, which is not the server's --vm-kernel-sha256, "
                "so it is not booted. If you trust these files, pass that hash.",
                settings->modules ? " with its modules" : "", DIGEST_HEX(digest));
}

int boot_files_write(const struct vm *vm, struct error *err)
{
    const struct vm_settings *settings = &vm->spec->host->vm;
    if (!settings->kernel)
        return fail(err, ERR_UNAVAILABLE,
                    "A microVM needs a kernel. Give --vm-kernel and --vm-kernel-sha256; "
                    "docs/microvms.md says where to get one.");
    auto_buffer struct buffer cpio = { 0 };
    char digest[DIGEST_SIZE];
    struct hasher *hasher = hasher_new();
    json_auto_t *modules = copy_kernel(vm, hasher, err) < 0
                               ? NULL
                               : add_modules(settings->modules, &cpio, hasher, err);
    hasher_finish(hasher, digest);
    if (!modules || check_pin(settings, digest, err) < 0)
        return -1;

    add_agent(vm, modules, &cpio);
    auto_fd int initrd = create(vm, VM_INITRD);
    return initrd < 0 || write_all(initrd, cpio.data, cpio.length) < 0 ? fail_to_write(vm, err) : 0;
}
