#include "image/rootfs_prepare.h"

#include "os/fd.h"
#include "wire/protocol.h"

#define MAX_SETTINGS_FILE MIB

/* Edits in place, because engines bind-mount some of these files. Our lines go first, because
 * readers use the first match. */
static void prepend_lines(int root, const char *path, const char *lines, bool keep_rest)
{
    const char *name;
    auto_fd int dir = open_parent(root, path, &name);
    /* resolv.conf, for one, is often a symlink to systemd's resolver. */
    if (!keep_rest && readlinkat(dir, name, &(char){ 0 }, 1) > 0)
        unlinkat(dir, name, 0);
    auto_fd int fd =
        dir < 0 ? -1
                : openat(dir, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0644);
    auto_buffer struct buffer text = { 0 };
    buffer_puts(&text, lines);
    if (fd >= 0 && (!keep_rest || read_all(fd, MAX_SETTINGS_FILE, &text) == 0) &&
        ftruncate(fd, 0) == 0 && lseek(fd, 0, SEEK_SET) == 0)
        write_all(fd, text.data, text.length);
}

static void add_symlink(int root, const char *path, const char *target)
{
    const char *name;
    auto_fd int dir = open_parent(root, path, &name);
    unlinkat(dir, name, AT_REMOVEDIR);
    if (symlinkat(target, dir, name) < 0)
        return; /* the image already has something there */
}

void rootfs_prepare_image(int root, unsigned uid, unsigned gid)
{
    auto_free char *user = xasprintf("sandpit:x:%u:%u::" GUEST_HOME ":/bin/bash\n", uid, gid);
    auto_free char *group = xasprintf("sandpit:x:%u:\n", gid);
    prepend_lines(root, "/etc/passwd", user, true);
    prepend_lines(root, "/etc/group", group, true);
    prepend_lines(root, "/etc/hosts", GUEST_HOSTS, false);
    prepend_lines(root, "/etc/resolv.conf", GUEST_RESOLV_CONF, false);
    prepend_lines(root, "/etc/gitconfig", GUEST_GITCONFIG, true);
    add_symlink(root, "/var/tmp", "/tmp"); /* so that the disk limit covers it */
    add_symlink(root, "/etc/chromium" CHROMIUM_POLICY, GUEST_CHROMIUM_POLICY);
    add_symlink(root, "/etc/opt/chrome" CHROMIUM_POLICY, GUEST_CHROMIUM_POLICY);
}
