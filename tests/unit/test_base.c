#include "tests/unit/unit.h"

#include "base/base64.h"
#include "base/json.h"
#include "base/utf8.h"

static void buffer_is_a_queue_in_bounded_memory(void **state)
{
    auto_buffer struct buffer queue = { 0 }, written = { 0 }, read = { 0 };
    for (int i = 0; i < 20000; i++) {
        size_t length = queue.length < 2000 ? random_below(300) : 0;
        append_random(&written, length);
        buffer_append(&queue, written.data + written.length - length, length);

        length = random_below(MIN(queue.length, 300) + 1);
        buffer_append(&read, queue.data, length);
        buffer_drop(&queue, length);
        assert_int_equal(buffer_text(&queue)[queue.length], '\0');
        assert_in_range(queue.capacity, 0, 16 * KIB);
    }
    buffer_append(&read, queue.data, queue.length);
    assert_same_bytes(&read, &written);
}

static void append_mixed_utf8(struct buffer *into)
{
    static const char *const parts[] = { "a",
                                         "é",
                                         "€",
                                         "😀",
                                         "\x80",
                                         "\xe2\x82",
                                         "\xed\xa0\x80",
                                         "\xf4\x90\x80\x80",
                                         "\xff",
                                         "\xc0\xaf",
                                         "\xe0\x80\x80",
                                         "\xf4\x8f\xbf\xbf" };
    buffer_reserve(into, 0);
    for (size_t count = random_below(8); count > 0; count--)
        buffer_puts(into, parts[random_below(ARRAY_LEN(parts))]);
}

static size_t repaired_length(const char *bytes, size_t length)
{
    auto_buffer struct buffer repaired = { 0 };
    utf8_append_repaired(&repaired, bytes, length);
    json_auto_t *accepted = json_stringn(buffer_text(&repaired), repaired.length);
    assert_non_null(accepted);
    return repaired.length;
}

static void utf8_agrees_with_jansson_and_truncates_to_fit(void **state)
{
    for (int i = 0; i < 20000; i++) {
        auto_buffer struct buffer text = { 0 };
        append_mixed_utf8(&text);
        json_auto_t *accepted = json_stringn(text.data, text.length);
        assert_int_equal(utf8_is_valid(text.data, text.length), accepted != NULL);

        size_t room = random_below(24), whole = repaired_length(text.data, text.length);
        size_t start = utf8_fit_start(text.data, text.length, room);
        size_t end = utf8_fit_end(text.data, text.length, room);
        assert_in_range(repaired_length(text.data, start), 0, room);
        assert_in_range(repaired_length(text.data + text.length - end, end), 0, room);
        assert_int_equal(start == text.length, whole <= room);
        assert_int_equal(end == text.length, whole <= room);
        if (accepted) {
            assert_true(utf8_is_valid(text.data, start));
            assert_true(utf8_is_valid(text.data + text.length - end, end));
        }
    }
}

static json_t *random_json(size_t depth)
{
    static const char *const pieces[] = { "\"", "\\", "\n", "\x1f",      "\x7f",
                                          "é",  "😀",  "/",  "plain text" };
    auto_buffer struct buffer text = { 0 };
    for (size_t i = random_below(12); i > 0; i--) {
        buffer_puts(&text, pieces[random_below(ARRAY_LEN(pieces))]);
        buffer_append(&text, &(char){ (char)random_below(128) }, 1);
    }
    json_t *container = NULL;
    switch (random_below(depth > 0 ? 7 : 5)) {
    case 0:
        return json_integer((json_int_t)random_below(SIZE_MAX));
    case 1:
        return json_real((double)random_below(100000) / 7);
    case 2:
        return random_below(3) ? json_boolean(random_below(2)) : json_null();
    case 5:
        container = json_array();
        for (size_t i = random_below(4); i > 0; i--)
            json_array_append_new(container, random_json(depth - 1));
        return container;
    case 6:
        container = json_object();
        for (size_t i = MIN(random_below(4), text.length); i > 0; i--)
            json_object_setn_new_nocheck(container, "k\"\n", i, random_json(depth - 1));
        return container;
    default:
        return json_stringn(buffer_text(&text), text.length);
    }
}

static void json_is_written_as_jansson_writes_it(void **state)
{
    for (int round = 0; round < 20000; round++) {
        json_auto_t *value = random_json(3);
        auto_free char *expected =
            json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15));
        auto_buffer struct buffer text = { 0 };
        json_append_dump(&text, value);
        assert_string_equal(buffer_text(&text), expected);
    }
}

static void base64_round_trips(void **state)
{
    for (size_t length = 0; length < 200; length++) {
        auto_buffer struct buffer bytes = { 0 }, text = { 0 }, back = { 0 };
        append_random(&bytes, length);
        base64_encode(&text, bytes.data, length);
        assert_true(base64_decode(&back, text.data, text.length));
        assert_same_bytes(&back, &bytes);
    }
}

static void base64_rejects_invalid_text(void **state)
{
    static const char *const wrong[] = { "Y", "YQ==YQ==", "Y!Q=", "data:,YQ==" };
    for (size_t i = 0; i < ARRAY_LEN(wrong); i++) {
        auto_buffer struct buffer bytes = { 0 };
        assert_false(base64_decode(&bytes, wrong[i], strlen(wrong[i])));
    }
}

static void paths_are_compared_by_component(void **state)
{
    assert_true(path_is_within("/a", "/a"));
    assert_true(path_is_within("/a/b", "/a"));
    assert_true(path_is_within("/a", "/"));
    assert_false(path_is_within("/a-x", "/a"));
    assert_false(path_is_within("/a", "/a/b"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(buffer_is_a_queue_in_bounded_memory),
        cmocka_unit_test(utf8_agrees_with_jansson_and_truncates_to_fit),
        cmocka_unit_test(json_is_written_as_jansson_writes_it),
        cmocka_unit_test(base64_round_trips),
        cmocka_unit_test(base64_rejects_invalid_text),
        cmocka_unit_test(paths_are_compared_by_component),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
