#include "tests/unit/unit.h"

#include <errno.h>

#include "backends/native/diagnose.h"

static void each_host_gets_its_own_remedy(void **state)
{
    static const struct {
        struct restrictions host;
        struct child_failure failure;
        const char *remedy;
    } cases[] = {
        /* Ubuntu 24.04 lets the namespace be made, and refuses what comes next. */
        { { .apparmor = true, .executable = "/opt/sandpit" },
          { STEP_MAP_IDS, NULL, EPERM },
          "profile sandpit \"/opt/sandpit\" flags=(unconfined) { userns, }" },
        { { .apparmor = true, .executable = "" },
          { "copy the host's mounts", NULL, EACCES },
          "apparmor_parser -r" },
        /* A container on such a host sees that setting too. */
        { { .apparmor = true, .seccomp = true, .container = true },
          { STEP_CLONE, NULL, EPERM },
          "seccomp=unconfined" },
        { { .container = true }, { "build the root", "/proc", EPERM }, "systempaths=unconfined" },
        { { .root_only = true }, { STEP_CLONE, NULL, EPERM }, "unprivileged_userns_clone=1" },
        { { .none_allowed = true }, { STEP_CLONE, NULL, ENOSPC }, "allows no user namespaces" },
        { { 0 }, { STEP_CLONE, NULL, ENOSPC }, "allows no more" },
        { { .root = true }, { STEP_MAP_IDS, NULL, EPERM }, "ordinary user" },
        { { 0 }, { "copy the host's mounts", "/usr", ENOSYS }, "Linux 5.12" },
        { { 0 }, { STEP_CLONE, NULL, EAGAIN }, "short of" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct error err;
        assert_int_equal(diagnose_with(&cases[i].host, &cases[i].failure, &err), -1);
        assert_int_equal(err.code, ERR_UNAVAILABLE);
        assert_non_null(strstr(err.message, cases[i].failure.step));
        assert_non_null(strstr(err.message, cases[i].remedy));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_host_gets_its_own_remedy) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
