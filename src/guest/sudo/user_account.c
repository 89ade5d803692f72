#include "guest/sudo/user_account.h"

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/privilege.h"
#include "os/fd.h"
#include "wire/protocol.h"

/* The first line for an id gives it its name, and root keeps its own. */
static void add_line(const char *path, const char *line)
{
    auto_buffer struct buffer old = { 0 };
    if (read_file_at(AT_FDCWD, path, MIB, &old) < 0 || starts_with(buffer_text(&old), line))
        return;
    bool is_root = getuid() == 0;
    if (is_root && strstr(buffer_text(&old), line))
        return;
    auto_free char *text =
        xasprintf("%s%s", is_root ? buffer_text(&old) : line, is_root ? line : buffer_text(&old));
    auto_fd int fd = open(path, O_WRONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0)
        write_all(fd, text, strlen(text));
}

void user_account_adopt(void)
{
    auto_free char *user =
        xasprintf(GUEST_USER ":x:%u:%u::" GUEST_USER_HOME ":/bin/bash\n", getuid(), getgid());
    auto_free char *group = xasprintf(GUEST_USER ":x:%u:\n", getgid());
    guest.start_directory = GUEST_USER_HOME;
    privilege_raise();
    add_line("/etc/passwd", user);
    add_line("/etc/group", group);
    privilege_lower();
}
