#include <time.h>

#include "archive/remove.h"
#include "os/du.h"
#include "os/fd.h"
#include "tests/unit/unit.h"

#define FILE_COUNT 200

/* Replaces the C library's, so that each entry seems to take 1 ms, as on a slow disk. */
int clock_gettime(clockid_t clock, struct timespec *now)
{
    static long ms;
    ms++;
    *now = (struct timespec){ .tv_sec = ms / 1000, .tv_nsec = ms % 1000 * 1000000 };
    return 0;
}

static void test_a_slow_scan_yields_to_the_loop_and_misses_nothing(void **state)
{
    char path[] = "/tmp/sandpit-test-XXXXXX";
    auto_fd int root = open(mkdtemp(path), O_RDONLY | O_DIRECTORY);
    for (int i = 0; i < FILE_COUNT; i++) {
        auto_free char *name = xasprintf("%d", i);
        assert_int_equal(mknodat(root, name, S_IFREG | 0600, 0), 0);
    }
    struct du du;
    du_start(&du, root, NULL);
    size_t slices = 1;
    while (!du_continue(&du, 5))
        slices++;
    tree_remove(AT_FDCWD, path, NULL);
    assert_int_equal(du.count, FILE_COUNT);
    assert_true(slices >= FILE_COUNT / 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_a_slow_scan_yields_to_the_loop_and_misses_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
