#include "guest/exec/validate.h"

#include "base/memory.h"
#include "base/text.h"
#include "guest/core/config.h"
#include "validate/sensitive_paths.h"

#define MAX_CANDIDATE (16 * MIB)

static void analyze(struct findings *findings, const char *text, uint64_t line, bool is_on_one_line)
{
    struct analysis review = { .findings = findings, .is_on_one_line = is_on_one_line };
    analysis_script(&review, text, line);
    analysis_clear(&review);
}

void validation_check_script(struct validation *validation, const char *code)
{
    validation->findings.skipped = guest.validation.skipped;
    analyze(&validation->findings, code, 1, false);
}

static void check_candidate(struct findings *findings, char *candidate)
{
    const char *kind = strsep(&candidate, " ");
    uint64_t line = strtoull(strsep(&candidate, " ") ?: "", NULL, 10);
    const char *text = candidate ?: "";
    if (streq(kind, "command") || streq(kind, "script"))
        analyze(findings, text, line, streq(kind, "command"));
    else if (streq(kind, "path") && is_credential_path(text))
        findings_add(findings, HAZARD_CREDENTIALS, line);
    else if (streq(kind, "address") && is_metadata_address(text))
        findings_add(findings, HAZARD_METADATA, line);
    else if (streq(kind, "removal") && is_system_directory(text))
        findings_add(findings, HAZARD_WIPE, line);
    else if (hazard_find(kind) < HAZARDS)
        findings_add(findings, hazard_find(kind), line);
}

void validation_add_candidates(struct validation *validation, const char *bytes, size_t length)
{
    struct buffer *candidate = &validation->unfinished;
    validation->findings.skipped = guest.validation.skipped;
    for (size_t at = 0, part; at < length; at += part + 1) {
        part = strnlen(bytes + at, length - at);
        buffer_append(candidate, bytes + at, MIN(part, MAX_CANDIDATE - candidate->length));
        if (at + part < length && candidate->length > 0) {
            check_candidate(&validation->findings, candidate->data);
            buffer_clear(candidate);
        }
    }
}

bool validation_rejects(const struct validation *validation)
{
    return guest.validation.blocks && validation->findings.count > 0;
}

void validation_report(struct validation *validation, json_t *reply)
{
    if (validation->findings.count > validation->reported)
        json_object_set_new(reply, "findings", findings_describe(&validation->findings));
    validation->reported = validation->findings.count;
}

void validation_clear(struct validation *validation)
{
    buffer_clear(&validation->unfinished);
}
