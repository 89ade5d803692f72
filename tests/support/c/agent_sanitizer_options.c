/* The guest agent's stderr is /dev/null inside a sandbox, so its reports go where the tests look.
 */
#include "wire/protocol.h"

// NOLINTBEGIN(bugprone-reserved-identifier): the sanitizers' own names
const char *__asan_default_options(void);
const char *__ubsan_default_options(void);

const char *__asan_default_options(void)
{
    /* With a handler, a signal from the sandbox's code would reach even pid 1. As sudo, the guest
     * agent has a library preloaded. */
    return "log_path=" GUEST_LOGS "/sanitizer:handle_segv=0:handle_sigbus=0:handle_sigfpe=0"
           ":verify_asan_link_order=0";
}

const char *__ubsan_default_options(void)
{
    return __asan_default_options();
}
// NOLINTEND(bugprone-reserved-identifier)
