/* Preloaded into a server under test, in place of the system's resolver, so that no query leaves
 * the machine. Names under .test resolve to $RESOLVER_ADDRESS, and each is written to
 * $RESOLVER_LOG. missing.test has no address, and never.test no answer. */
#include <dlfcn.h>
#include <fcntl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    int log = open(getenv("RESOLVER_LOG") ?: "", O_WRONLY | O_APPEND | O_CLOEXEC);
    if (log >= 0) {
        dprintf(log, "%s\n", name);
        close(log);
    }
    while (strcmp(name, "never.test") == 0)
        pause();
    if (strcmp(strrchr(name, '.') ?: "", ".test") == 0 && strcmp(name, "missing.test") != 0)
        name = getenv("RESOLVER_ADDRESS");

    typeof(getaddrinfo) *real = dlsym(RTLD_NEXT, "getaddrinfo");
    struct addrinfo numeric = { .ai_flags = AI_NUMERICHOST, .ai_socktype = hints->ai_socktype };
    return real(name, service, &numeric, found);
}
