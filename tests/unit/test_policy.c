/* Pure functions only: none of these addresses is ever dialled. */
#include "tests/unit/unit.h"

#include "net/dial.h"
#include "net/git_url.h"
#include "policy/registry_paths.h"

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
        { "*.a.test", "X.A.TEST.:443", REACH_PUBLIC },
        { "*.0.0.1.test", "127.0.0.1:80", REACH_NONE },
        { "*", "a.test:443", REACH_PUBLIC },
        { "*", "a.test:22", REACH_NONE },
        { "*:22", "203.0.113.9:22", REACH_PUBLIC },
        { "*", "[2001:DB8::1]:443", REACH_PUBLIC },
        { "*", "127.0.0.1:80", REACH_NONE },
        { "*", "0251.0376.43518:80", REACH_NONE },
        { "*", "[::ffff:a9fe:a9fe]:80", REACH_NONE },
        { "*", "[fe80::1]:80", REACH_NONE },
        { "0.0.0.0/0", "203.0.113.9:80", REACH_PUBLIC },
        { "0.0.0.0/0", "169.254.169.254:80", REACH_NONE },
        { "169.0.0.0/8", "169.254.169.254:80", REACH_NONE },
        { "169.254.0.0/16", "169.254.169.254:80", REACH_ANY },
        { "::/0", "10.0.0.1:80", REACH_NONE },
        { "::/0", "[fd00::1]:80", REACH_NONE },
        { "::/8", "10.0.0.1:80", REACH_NONE },
        { "127.0.0.1", "0177.0.0.1.:80", REACH_ANY },
        { "127.0.0.1", "127.0.0.1.a.test:80", REACH_NONE },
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
        assert_int_equal(host_rule_match(&rule, &endpoint), cases[i].reach);
    }
}

static void invalid_hosts_are_rejected(void **state)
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

static char *narrowed(const char *ceiling_text, const char *asked)
{
    __attribute__((cleanup(host_rules_clear))) struct host_rules ceiling = { 0 }, rules = { 0 };
    json_auto_t *texts = json_pack("[s]", ceiling_text);
    struct error err;
    assert_int_equal(host_rules_read(&ceiling, texts, &err), 0);
    if (host_rules_narrow(&ceiling, asked, &rules, &err) < 0)
        return xstrdup(error_code_name(err.code));
    auto_free char *text = host_rule_format(&rules.items[0]);
    return xasprintf("%s%s", text, rules.items[0].public_only ? " public" : "");
}

static void a_sandbox_can_only_narrow(void **state)
{
    static const char *const cases[][3] = {
        { "a.test", "A.test.", "a.test" },
        { "a.test", "a.test:443", "a.test:443" },
        { "a.test", "a.test:22", "denied" },
        { "a.test:22", "a.test", "a.test:22" },
        { "a.test", "*.a.test", "denied" },
        { "a.test", "*", "denied" },
        { "*.a.test", "x.a.test", "x.a.test public" },
        { "*.a.test", "*.x.a.test", "*.x.a.test public" },
        { "*.a.test", "*.test", "denied" },
        { "*.a.test", "a.test", "denied" },
        { "*", "inner.test", "inner.test public" },
        { "*", "10.0.0.1", "denied" },
        { "*", "10.0.0.0/8", "denied" },
        { "*", "8.0.0.0/5", "8.0.0.0/5 public" },
        { "10.0.0.0/8", "10.1.0.0/16", "10.1.0.0/16" },
        { "10.1.0.0/16", "10.1.0.0/8", "denied" },
        { "[fd00::/8]:22", "fd00::/16", "[fd00::/16]:22" },
        { "*", "https://a.test", "invalid_argument" },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        auto_free char *result = narrowed(cases[i][0], cases[i][1]);
        assert_string_equal(result, cases[i][2]);
    }
}

static void uploads_need_a_rule_that_is_not_download_only(void **state)
{
    static const struct {
        const char *other, *asked;
        enum reach upload_reach;
    } cases[] = {
        { "b.test", "a.test", REACH_NONE },    { "b.test", "a.test:443", REACH_NONE },
        { "a.test:80", "a.test", REACH_NONE }, { "a.test:443", "a.test", REACH_ANY },
        { "a.test", "a.test:443", REACH_ANY }, { "*", "a.test", REACH_PUBLIC },
        { "*.test:22", "a.test", REACH_NONE },
    };
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        __attribute__((cleanup(host_rules_clear))) struct host_rules ceiling = { 0 }, rules = { 0 };
        json_auto_t *texts = json_pack("[s]", cases[i].other);
        struct host_rule registry;
        struct permit permit;
        struct error err;
        assert_int_equal(host_rules_read(&ceiling, texts, &err), 0);
        assert_int_equal(host_rule_parse("a.test", &registry, &err), 0);
        registry.download_only = true;
        host_rules_append(&ceiling, &registry);
        assert_int_equal(host_rules_narrow(&ceiling, cases[i].asked, &rules, &err), 0);
        assert_true(host_rules_permit(&rules, &(struct endpoint){ "a.test", 443 }, &permit));
        assert_int_equal(permit.reach, REACH_ANY);
        assert_int_equal(permit.upload_reach, cases[i].upload_reach);
    }
}

static void only_random_path_segments_count_as_tokens(void **state)
{
    static const char *const ordinary[] = {
        "/artifactory/api/pypi/pypi-remote-cache/simple",
        "/repository/MyCompanyPackages2024/",
        "/whl/nightly/cu118-py310-x86",
        "/archive/debian/20240101T000000Z/",
        "/compute/cuda/repos/ubuntu2204/x86_64",
        "/api/v4/projects/123456789012/packages/npm/",
        "/org/0f8fad5b-d9cb-469f-a165-70867728950e/_packaging/feed/npm/registry/",
    };
    static const char *const tokens[] = { "q7RkX2mPz9VbN4wT",
                                          "0f8fad5b-d9cb-469f-a165-70867728950e",
                                          "xKqzBvnWrtYp_LmsD-fg", "xkqzbvnwrtyplmsd",
                                          "a-named%2Bone" };
    for (size_t i = 0; i < ARRAY_LEN(ordinary); i++) {
        auto_free char *path = xstrdup(ordinary[i]);
        registry_path_mask(path, "named+one");
        assert_string_equal(path, ordinary[i]);
    }
    for (size_t i = 0; i < ARRAY_LEN(tokens); i++) {
        auto_free char *path = xasprintf("/a/%s/b", tokens[i]);
        registry_path_mask(path, "named+one");
        assert_int_equal(strspn(path + strlen("/a/"), "*"), strlen(tokens[i]));
    }
}

static void a_token_is_restored_only_in_its_own_path(void **state)
{
    static const struct {
        const char *host, *path, *sent;
        bool is_private;
    } cases[] = {
        { "a.test", "/***/one/x", "/AAA/one/x", true },
        { "a.test", "/%2a%2A*/two?q", "/BBB/two?q", true },
        { "a.test", "/***/files/***", "/AAA/files/***", true },
        { "a.test", "/****/one", "/****/one", true },
        { "a.test", "/echo/***/one", "/echo/***/one", true },
        { "a.test", "/***/one", "/***/one", false },
        { "b.test", "/***/one", "/***/one", true },
    };
    __attribute__((cleanup(registry_paths_clear))) struct registry_paths paths = { 0 };
    struct endpoint endpoint = { "a.test", 443 };
    registry_paths_add(
        &paths, &(struct registry_path){ endpoint, "/AAA/one/", "/***/one/", true, false, false });
    registry_paths_add(
        &paths, &(struct registry_path){ endpoint, "/BBB/two", "/***/two", true, false, false });
    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        auto_buffer struct buffer sent = { 0 };
        stpcpy(endpoint.host, cases[i].host);
        registry_paths_unmask(&paths, &endpoint, cases[i].is_private, cases[i].path, &sent);
        assert_string_equal(sent.data, cases[i].sent);
    }
}

static bool may_dial_under(const char *text, struct dial_spec spec)
{
    struct host_rule rule;
    struct error err;
    assert_int_equal(host_rule_parse(text, &rule, &err), 0);
    struct sockaddr_in6 address = { AF_INET6, htons(443), .sin6_addr = rule.network };
    return dial_check_address(&spec, (struct sockaddr *)&address, NULL, &err) == 0;
}

static bool may_dial(const char *text, enum reach reach, bool plain)
{
    return may_dial_under(text, (struct dial_spec){ .reach = reach, .loopback_only = plain });
}

static void a_named_range_lets_a_wildcard_resolve_into_it(void **state)
{
    __attribute__((cleanup(host_rules_clear))) struct host_rules named = { 0 };
    json_auto_t *texts = json_pack("[s, s, s]", "10.1.0.0/16", "10.2.0.0/16:22", "0.0.0.0/0");
    struct error err;
    assert_int_equal(host_rules_read(&named, texts, &err), 0);
    struct dial_spec spec = { .reach = REACH_PUBLIC, .named = &named };
    assert_true(may_dial_under("10.1.2.3", spec));
    assert_false(may_dial_under("10.2.2.3", spec));
    assert_false(may_dial_under("10.3.2.3", spec));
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

static void repository_shorthands_are_expanded(void **state)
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
        cmocka_unit_test(invalid_hosts_are_rejected),
        cmocka_unit_test(a_sandbox_can_only_narrow),
        cmocka_unit_test(uploads_need_a_rule_that_is_not_download_only),
        cmocka_unit_test(only_random_path_segments_count_as_tokens),
        cmocka_unit_test(a_token_is_restored_only_in_its_own_path),
        cmocka_unit_test(a_named_range_lets_a_wildcard_resolve_into_it),
        cmocka_unit_test(only_named_hosts_may_be_private),
        cmocka_unit_test(repository_shorthands_are_expanded),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
