#include "tests/unit/unit.h"

#include <errno.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/native/doctor/doctor_proc.h"
#include "backends/native/doctor/launch_errors.h"

const struct backend *const backends[] = { NULL }; /* each program brings its own table */

static void each_restriction_gets_its_remedy(void **state)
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

static void assert_each_layer(const json_t *checks, const char *status)
{
    assert_int_equal(json_array_size(checks), 4);
    for (size_t i = 0; i < json_array_size(checks); i++)
        assert_string_equal(json_get_string(json_array_get(checks, i), "status", ""), status);
}

static void unconfined_process_fails_every_check(void **state)
{
    int ends[2];
    assert_int_equal(pipe(ends), 0);
    pid_t unconfined = fork();
    assert_true(unconfined >= 0);
    if (unconfined == 0) {
        close(ends[1]);
        _exit((int)read(ends[0], &(char){ 0 }, 1));
    }
    json_auto_t *while_it_runs = json_array(), *once_it_is_gone = json_array();
    doctor_check_process(unconfined, while_it_runs);
    close(ends[0]);
    close(ends[1]);
    waitpid(unconfined, NULL, 0);
    doctor_check_process(unconfined, once_it_is_gone);

    assert_each_layer(while_it_runs, "fail");
    assert_each_layer(once_it_is_gone, "warn");
}

int main(void)
{
    const struct CMUnitTest tests[] = { cmocka_unit_test(each_restriction_gets_its_remedy),
                                        cmocka_unit_test(unconfined_process_fails_every_check) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
