#include "tests/unit/unit.h"

#include "store/metadata.h"

#define USAGE                                                                                      \
    "\"usage\": {\"wall_ms\": 1, \"cpu_ms\": 2, \"calls\": 3, \"bytes_out\": 4, \"peak_kib\": 5, " \
    "\"cost\": 0.25}"

static json_t *parse(const char *text)
{
    json_t *record = json_parse_object(text, strlen(text));
    assert_non_null(record);
    return record;
}

static void assert_saved_as(const struct sandbox_metadata *metadata, const char *text)
{
    json_auto_t *expected = parse(text), *saved = metadata_to_json(metadata);
    assert_true(json_equal(saved, expected));
}

static struct sandbox_metadata *load(const char *text)
{
    json_auto_t *record = parse(text);
    return metadata_from_json(record);
}

static void every_known_member_survives_a_round_trip(void **unused)
{
    static const char text[] =
        "{\"version\": 1, \"principal\": \"ann\", \"name\": \"n\", \"backend\": \"docker\", "
        "\"created_at\": 7, \"image\": \"i\", \"gpu\": \"any\", \"idle_timeout_ms\": 8, "
        "\"memory_mb\": 64, \"disk_mb\": 9, \"cpus\": 0.5, \"env\": {\"A\": \"b\"}, "
        "\"mounts\": [{\"path\": \"/data\"}], \"allow_hosts\": [], \"temporary\": true, "
        "\"left_empty\": true, \"snapshot\": \"s\", \"stopped_for\": \"why\", "
        "\"files_expired\": true, \"masks_shown\": {\"key\": true}, \"repositories\": [\"r\"], "
        "\"retention_ms\": 0, \"ended\": \"lifetime\", " USAGE "}";
    auto_metadata struct sandbox_metadata *metadata = load(text);
    assert_int_equal(json_object_size(metadata->unknown), 0);
    assert_string_equal(metadata->principal, "ann");
    assert_int_equal(metadata->memory_mb, 64);
    assert_int_equal(metadata->ended, ENDED_BY_LIFETIME);
    assert_saved_as(metadata, text);
}

static void unknown_members_survive_changes_to_known_ones(void **unused)
{
    auto_metadata struct sandbox_metadata *metadata =
        load("{\"version\": 1, \"name\": \"old\", \"ended\": \"kill\", \"left_empty\": true, "
             "\"later\": {\"list\": [1, null]}, \"nothing\": null, " USAGE "}");
    metadata_set(&metadata->name, "new");
    metadata->ended = ENDED_NOT;
    metadata->left_empty = false;
    assert_saved_as(metadata, "{\"version\": 1, \"name\": \"new\", "
                              "\"later\": {\"list\": [1, null]}, \"nothing\": null, " USAGE "}");
}

static void a_null_retention_differs_from_an_absent_one(void **unused)
{
    static const char for_ever[] = "{\"version\": 1, \"retention_ms\": null, " USAGE "}";
    static const char absent[] = "{\"version\": 1, " USAGE "}";
    auto_metadata struct sandbox_metadata *kept = load(for_ever), *unset = load(absent);
    assert_true(kept->has_retention && kept->retention_ms == KEEP_FOR_EVER);
    assert_false(unset->has_retention);
    assert_saved_as(kept, for_ever);
    assert_saved_as(unset, absent);
}

static void a_member_of_the_wrong_type_is_absent(void **unused)
{
    auto_metadata struct sandbox_metadata *metadata =
        load("{\"version\": 1, \"name\": 3, \"memory_mb\": \"64\", \"temporary\": 1, " USAGE "}");
    assert_saved_as(metadata, "{\"version\": 1, " USAGE "}");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_known_member_survives_a_round_trip),
        cmocka_unit_test(unknown_members_survive_changes_to_known_ones),
        cmocka_unit_test(a_null_retention_differs_from_an_absent_one),
        cmocka_unit_test(a_member_of_the_wrong_type_is_absent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
