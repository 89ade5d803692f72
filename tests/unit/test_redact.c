#include "tests/unit/unit.h"

#include "redact/job_output.h"
#include "wire/protocol.h"

/* Tokens are put together, so that no scanner takes this file for a leak. */
#define T10 "a1B2c3D4e5"
#define T40 T10 T10 T10 T10
#define KEY_LINE "MIIEvQIBADANBgkqhkiG9w0BAQEFAASCBKcwggSjAgEAAoIBAQC7VJTUt9Us8cKj"
#define KEY_WORDS "PRIVATE KEY-----"

static const struct sample {
    const char *kind, *before, *secret, *after;
} secrets[] = {
    { "aws_key", "id=", "AKIA" "IOSFODNN7EXAMPLE", "\n" },
    { "aws_key", "aws_secret_access_key = ", T40, "\n" },
    { "github_token", "'", "ghp_" T40, "'" },
    { "github_token", "", "github_pat_" T40 "_" T40, " " },
    { "openai_key", "\\n", "sk-" "proj-" T40 "_x-y", "\"" },
    { "anthropic_key", "KEY=", "sk-" "ant-api03-" T40, "\n" },
    { "slack_token", " ", "xox" "b-1234567890-" T10 T10, " " },
    { "stripe_key", "(", "sk_" "live_" T40, ")" },
    { "google_key", "?key=", "AIza" T10 T10 T10 "_-abc", "&q" },
    { "jwt", "Bearer ", "eyJ" T10 ".eyJ" T40 "." T40, "\n" },
    { "url_password", "postgres://app:", "hunter2%21", "@db.test/x" },
    { "url_password", "postgres://app:", "Xy9/k2Lm+Qw=", "@db/x" },
    { "private_key", "\n", "-----BEGIN RSA " KEY_WORDS "\r\n" KEY_LINE "\r\nQQ==\r\n-----END RSA " KEY_WORDS, "\n" },
    { "private_key", "\"", "-----BEGIN " KEY_WORDS "\\n" KEY_LINE "\\n-----END " KEY_WORDS, "\\n\"" },
}, personal[] = {
    { "email", "<", "first.last+tag@mail.example.org", ">" },
    { "phone", "call ", "+44 20 7946 0958", "." },
    { "phone", "", "(415) 555-0132", "," },
    { "card_number", "", "4111 1111 1111 1111", "\n" },
    { "card_number", ",", "378282246310005", "," },
    { "ssn", "SSN ", "123-45-6789", "" },
    { "iban", "", "DE89 3704 0044 0532 0130 00", " EUR" },
};

static struct redactor *of_secrets, *of_all;

static void assert_masks(const struct redactor *redactor, const struct sample *sample,
                         bool is_masked)
{
    auto_buffer struct buffer text = { 0 };
    buffer_printf(&text, "%s%s%s", sample->before, sample->secret, sample->after);
    auto_free char *expected =
        is_masked ? xasprintf("%s[REDACTED:%s]%s", sample->before, sample->kind, sample->after)
                  : xstrdup(text.data);
    redact_buffer(redactor, &text, SEARCH_TEXT, NULL);
    assert_string_equal(text.data, expected);
    assert_false(redact_buffer(redactor, &text, SEARCH_TEXT, NULL));
}

static void each_format_is_masked_at_its_level(void **state)
{
    for (size_t i = 0; i < ARRAY_LEN(secrets); i++) {
        assert_masks(of_secrets, &secrets[i], true);
        assert_masks(of_all, &secrets[i], true);
    }
    for (size_t i = 0; i < ARRAY_LEN(personal); i++) {
        assert_masks(of_secrets, &personal[i], false);
        assert_masks(of_all, &personal[i], true);
    }
    assert_masks(of_secrets,
                 &(struct sample){ "url_password", "smtp://me@a.test:", "2024-W", "@b.test" },
                 true);
}

static void look_alikes_pass(void **state)
{
    static const char *const innocent[] = {
        "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
        "123e4567-e89b-12d3-a456-426614174000",
        "\"integrity\": \"sha512-" KEY_LINE "==\", \"@scope/name@1.2.3-beta.rc\"",
        "1798243200123 3.141592653589793 4111111111111112 0.4111111111111111 1,234,567,890",
        "2026-12-26 21:15:19 +0100 192.0.2.10:8080 1.2.3-4",
        "git@forge.test:o/n.git icon@2x.png https://a.test:8443/@x postgres://u:${PASSWORD}@db/x",
        "x@self.weight a@b.transpose() getty@tty1.service http://web:8080/users/a@b",
        "git+ssh://git@forge.test:owner/name@v1",
        "task-" T40 " disk_test_" T40,
        "if line.startswith('-----BEGIN " KEY_WORDS "'):",
        "spec = PKCS8EncodedKeySpec(der)\nEND=\"-----END " KEY_WORDS "\"",
        "-----BEGIN CERTIFICATE-----\n" KEY_LINE "\n-----END CERTIFICATE-----",
        "DE89 3704 0044 0532 0130 01",
    };
    for (size_t i = 0; i < ARRAY_LEN(innocent); i++)
        assert_masks(of_all, &(struct sample){ "", "", innocent[i], "" }, false);
}

static void look(const char *text, size_t from, size_t to, bool is_running, struct buffer *all)
{
    auto_buffer struct buffer chunks = { 0 }, shown = { 0 };
    chunk_append(&chunks, CHUNK_STDOUT | CHUNK_SEEN, text, from);
    chunk_append(&chunks, CHUNK_STDOUT, text + from, to - from);
    redact_chunks(of_secrets, &chunks, is_running, &shown, NULL);
    struct chunk chunk;
    for (size_t offset = 0; chunk_next(&shown, &offset, &chunk);)
        buffer_append(all, chunk.bytes, chunk.length);
}

/* What is left of the two looks, without their masks, is the text around the secret. */
static void no_split_between_two_looks_shows_a_secret(void **state)
{
    for (const struct sample *each = secrets; each < secrets + ARRAY_LEN(secrets); each++) {
        auto_free char *text = xasprintf("%s%s%s", each->before, each->secret, each->after);
        for (size_t split = 0; split <= strlen(text); split++) {
            auto_buffer struct buffer all = { 0 };
            look(text, 0, split, true, &all);
            look(text, split, strlen(text), false, &all);
            const char *shown = buffer_text(&all);
            if (!strstr(shown, MASK_OPENING))
                print_error("At %zu: %s\n", split, shown);
            assert_true(starts_with(shown, each->before));
            assert_non_null(strstr(shown, MASK_OPENING));
            assert_in_range(strstr(shown, MASK_OPENING) - shown, 0, strlen(each->before) + 3);
            assert_string_equal(strrchr(shown, ']') + 1, each->after);
        }
    }
}

static void only_the_start_of_an_address_is_held_back(void **state)
{
    static const char line[] = "Write to first.last@mail.", prompt[] = "Your address: ";
    for (size_t length = strlen("Write to firs"); length <= strlen(line); length++)
        assert_int_equal(redactor_find_unfinished(of_all, line, length), strlen("Write to "));
    assert_int_equal(redactor_find_unfinished(of_all, prompt, strlen(prompt)), strlen(prompt));
}

static void a_pattern_that_gives_up_hides_the_rest(void **state)
{
    struct redactor *redactor;
    struct error err;
    json_auto_t *patterns = json_pack("[s]", "slow=(a+)+\\d");
    assert_int_equal(redactor_new(REDACT_SECRETS, &(struct policy){ 0 }, patterns, &redactor, &err),
                     0);
    assert_masks(redactor, &(struct sample){ "slow", "b ", "aa1", " b" }, true);
    assert_masks(
        redactor,
        &(struct sample){ "unchecked", "", "aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa 1", "" },
        true);
    redactor_free(redactor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_format_is_masked_at_its_level),
        cmocka_unit_test(look_alikes_pass),
        cmocka_unit_test(no_split_between_two_looks_shows_a_secret),
        cmocka_unit_test(only_the_start_of_an_address_is_held_back),
        cmocka_unit_test(a_pattern_that_gives_up_hides_the_rest),
    };
    struct error err;
    if (redactor_new(REDACT_SECRETS, &(struct policy){ 0 }, NULL, &of_secrets, &err) < 0 ||
        redactor_new(REDACT_PII, &(struct policy){ 0 }, NULL, &of_all, &err) < 0)
        return 1;
    return cmocka_run_group_tests(tests, NULL, NULL);
}
