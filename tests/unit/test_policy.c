/* Pure functions only: none of these addresses is ever dialled. */
#include "tests/unit/unit.h"

#include "git/source.h"
#include "net/dial.h"

static void rules_match_whole_labels_and_ports(void **state)
{
    static const struct {
        const char *rule, *endpoint;
        enum reach reach;
    } cases[] = {
        { "a.test", "A.Test.:443", REACH_ANY },
        { "a.test", "a.test:8080", REACH_NONE },
        { "a.test:8080", "a.test:8080", REACH_ANY },
        { "a.test:8080", "a.test:443", REACH_NONE },
        { "a.test", "x.a.test:80", REACH_NONE },
        { "*.a.test", "x.y.a.test:80", REACH_PUBLIC },
        { "*.a.test", "a.test:80", REACH_NONE },
        { "*.a.test", "xa.test:80", REACH_NONE },
        { "*.a.test", "a.test.b.test:80", REACH_NONE },
        { "*", "127.0.0.1:80", REACH_PUBLIC },
        { "127.0.0.1", "0x7f.1:80", REACH_ANY },
        { "127.0.0.1", "2130706433:80", REACH_ANY },
        { "127.0.0.1", "[::ffff:127.0.0.1]:80", REACH_ANY },
        { "10.0.0.0/9", "10.127.0.1:80", REACH_ANY },
        { "10.0.0.0/9", "10.128.0.1:80", REACH_NONE },
        { "[fd00::/8]:22", "[FD12::1]:22", REACH_ANY },
        { "::1", "[0:0::1]:443", REACH_ANY },
        { "0.0.0.0/0", "a.test:80", REACH_NONE },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        struct host_rule rule;
        struct endpoint endpoint;
        struct error err;
        assert_int_equal(host_rule_parse(cases[i].rule, &rule, &err), 0);
        assert_true(endpoint_parse(cases[i].endpoint, &endpoint));
        assert_int_equal(host_rules_match(&rule, 1, &endpoint), cases[i].reach);
    }
}

static void what_is_no_host_is_refused(void **state)
{
    static const char *const wrong[] = {
        "",    "a@b.test",    "a..test",  ".a",        "a.test:0",   "a.test:65536", "a.test/x",
        "a b", "127.0.0.1 x", "[a.test]", "*.1.2.3.4", "1.2.3.4/33", "a*.test",      "é.test"
    };
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++) {
        struct host_rule rule;
        struct error err;
        assert_int_equal(host_rule_parse(wrong[i], &rule, &err), -1);
        assert_false(endpoint_parse(wrong[i], &rule.endpoint));
    }
}

static bool may_dial(const char *text, enum reach reach, bool plain)
{
    struct host_rule rule;
    struct error err;
    assert_int_equal(host_rule_parse(text, &rule, &err), 0);
    return dial_check_address(&(struct dial_spec){ .reach = reach, .loopback_only = plain },
                              &rule.network, NULL, &err) == 0;
}

static void only_named_hosts_may_be_private(void **state)
{
    static const char *const closed[] = { "0.0.0.0",
                                          "10.1.2.3",
                                          "100.64.0.1",
                                          "127.9.9.9",
                                          "169.254.169.254",
                                          "172.31.0.1",
                                          "192.168.0.1",
                                          "224.0.0.1",
                                          "255.255.255.255",
                                          "::",
                                          "::1",
                                          "fd00::1",
                                          "fe80::1",
                                          "ff02::1",
                                          "::ffff:10.0.0.1",
                                          "64:ff9b::a00:1",
                                          "2002:a00:1::" };
    static const char *const open[] = { "203.0.113.9", "172.32.0.1", "100.128.0.1", "2001:db8::1" };
    for (size_t i = 0; i < ARRAY_LEN(closed); i++) {
        assert_false(may_dial(closed[i], REACH_PUBLIC, false));
        assert_true(may_dial(closed[i], REACH_ANY, false));
    }
    for (size_t i = 0; i < ARRAY_LEN(open); i++) {
        assert_true(may_dial(open[i], REACH_PUBLIC, false));
        assert_false(may_dial(open[i], REACH_ANY, true));
    }
    assert_true(may_dial("::1", REACH_ANY, true));
}

static void repositories_are_read_as_people_spell_them(void **state)
{
    static const char *const cases[][2] = {
        { "owner/name", "https://github.com/owner/name" },
        { "git@A.test:o/n.git", "https://a.test/o/n.git" },
        { "ssh://git@a.test:22/o/n", "https://a.test/o/n" },
        { "a.test/o/n", "https://a.test/o/n" },
        { " HTTPS://u:p%40@a.test:8443/n\n", "https://a.test:8443/n" },
        { "file:///a%20b", "/a b" },
        { "git://a.test/n", NULL },
        { "https://a.test/n?token=p", NULL },
        { "https://u:p/x@a.test/n", NULL },
        { "--upload-pack=x", NULL },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        auto_source struct git_source source = { 0 };
        struct error err;
        assert_int_equal(git_source_parse(cases[i][0], &source, &err), cases[i][1] ? 0 : -1);
        assert_string_equal(source.url ?: "", cases[i][1] ?: "");
        assert_string_equal(source.password ?: "p@", "p@");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rules_match_whole_labels_and_ports),
        cmocka_unit_test(what_is_no_host_is_refused),
        cmocka_unit_test(only_named_hosts_may_be_private),
        cmocka_unit_test(repositories_are_read_as_people_spell_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
