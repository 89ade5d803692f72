#include "guest/exec/validate.h"

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "validate/sensitive_paths.h"

#define MAX_SIGHTING (16 * MIB)

static void review(struct findings *findings, const char *text, uint64_t line, bool is_on_one_line)
{
    struct analysis review = { .findings = findings, .is_on_one_line = is_on_one_line };
    analysis_script(&review, text, line);
    analysis_clear(&review);
}

void inspection_read_script(struct inspection *inspection, const char *code)
{
    inspection->findings.skipped = guest.validation.skipped;
    review(&inspection->findings, code, 1, false);
}

static void judge(struct findings *findings, char *sighting)
{
    const char *kind = strsep(&sighting, " ");
    uint64_t line = strtoull(strsep(&sighting, " ") ?: "", NULL, 10);
    const char *text = sighting ?: "";
    if (streq(kind, "command") || streq(kind, "script"))
        review(findings, text, line, streq(kind, "command"));
    else if (streq(kind, "path") && is_credential_path(text))
        findings_add(findings, HAZARD_CREDENTIALS, line);
    else if (streq(kind, "address") && is_metadata_address(text))
        findings_add(findings, HAZARD_METADATA, line);
    else if (streq(kind, "removal") && is_system_directory(text))
        findings_add(findings, HAZARD_WIPE, line);
    else if (hazard_find(kind) < HAZARDS)
        findings_add(findings, hazard_find(kind), line);
}

void inspection_add_sightings(struct inspection *inspection, const char *bytes, size_t length)
{
    struct buffer *sighting = &inspection->unfinished;
    inspection->findings.skipped = guest.validation.skipped;
    for (size_t at = 0, part; at < length; at += part + 1) {
        part = strnlen(bytes + at, length - at);
        buffer_append(sighting, bytes + at, MIN(part, MAX_SIGHTING - sighting->length));
        if (at + part < length && sighting->length > 0) {
            judge(&inspection->findings, sighting->data);
            buffer_clear(sighting);
        }
    }
}

bool inspection_rejects(const struct inspection *inspection)
{
    return guest.validation.blocks && inspection->findings.count > 0;
}

void inspection_tell(struct inspection *inspection, json_t *reply)
{
    if (inspection->findings.count > inspection->told)
        json_object_set_new(reply, "findings", findings_describe(&inspection->findings));
    inspection->told = inspection->findings.count;
}

void inspection_clear(struct inspection *inspection)
{
    buffer_clear(&inspection->unfinished);
}
