#include "guest/core/privilege.h"

#include <linux/capability.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "os/confine.h"

#define OVERRIDE (1U << CAP_DAC_OVERRIDE)
/* CAP_SYS_PTRACE is for seeing where a process connects, and CAP_NET_BIND_SERVICE for serving
 * DNS. */
#define NEEDED (OVERRIDE | 1U << CAP_SYS_PTRACE | 1U << CAP_NET_BIND_SERVICE)
/* Effective only in the child that gives the system's directories to the user. */
#define CHOWN (1U << CAP_CHOWN)

struct capabilities {
    struct __user_cap_header_struct header;
    struct __user_cap_data_struct sets[2];
};

static struct capabilities current_capabilities(void)
{
    struct capabilities own = { .header.version = _LINUX_CAPABILITY_VERSION_3 };
    syscall(SYS_capget, &own.header, own.sets);
    return own;
}

static int apply(struct capabilities own)
{
    return (int)syscall(SYS_capset, &own.header, own.sets);
}

void privilege_raise(void)
{
    struct capabilities own = current_capabilities();
    own.sets[0].effective |= own.sets[0].permitted & OVERRIDE;
    apply(own);
}

void privilege_lower(void)
{
    bool code_has_override = geteuid() == 0 && prctl(PR_CAPBSET_READ, CAP_DAC_OVERRIDE) > 0;
    struct capabilities own = current_capabilities();
    own.sets[0].effective &= code_has_override ? ~0U : ~OVERRIDE;
    apply(own);
}

/* The guest agent's capabilities are inheritable, but not in the bounding set. With the inheritable
 * set emptied, a child has no more than the bounding set after exec. */
int privilege_drop(void)
{
    struct capabilities own = current_capabilities();
    own.sets[0].inheritable = own.sets[1].inheritable = 0;
    return apply(own);
}

int privilege_raise_all(void)
{
    struct capabilities own = current_capabilities();
    own.sets[0].effective = own.sets[0].permitted;
    return apply(own);
}

int privilege_trim(void)
{
    if (confine_drop_capabilities((struct capability_limits){ .kept = NEEDED | CHOWN }) < 0)
        return -1;
    struct capabilities own = current_capabilities();
    own.sets[0].effective &= ~CHOWN;
    return apply(own);
}
