/* Input: a settings.xml. Checks that the sandbox's file is well formed, and that every host it
 * allows is download-only. */
#include "base/base64.h"
#include "policy/load.h"
#include "policy/maven.h"
#include "policy/registry_files.h"
#include "policy/xml.h"
#include "tests/fuzz/fuzz.h"

void fuzz(struct buffer input)
{
    struct error err;
    json_auto_t *files = json_array();
    if (json_array_append_new(files, xml_parse(input.data, input.length, &err)) < 0)
        return;
    struct policy policy;
    check(policy_load(&policy, &(struct policy_flags){ 0 }, false, &err) == 0);
    maven_apply_settings(&policy, files);
    for (size_t i = 0; i < policy.hosts.count; i++)
        check(policy.hosts.items[i].download_only);

    const char *encoded = json_get_string(policy.registry_files, REGISTRY_MAVEN_SETTINGS, NULL);
    if (encoded) {
        auto_buffer struct buffer text = { 0 };
        check(base64_decode(&text, encoded, strlen(encoded)));
        json_auto_t *written = xml_parse(text.data, text.length, &err);
        check(written && xml_child(written, "mirrors"));
    }
    policy_clear(&policy);
}
