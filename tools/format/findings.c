#include "tools/format/findings.h"

#include <inttypes.h>

#include "base/memory.h"
#include "validate/findings.h"

json_t *findings_explain(const json_t *reply, struct buffer *lines)
{
    const json_t *found = json_object_get(reply, "findings");
    json_t *explained = json_array();
    for (size_t i = 0; i < MIN(json_array_size(found), MAX_FINDINGS); i++) {
        enum hazard hazard = hazard_find(json_get_string(json_array_get(found, i), "rule", ""));
        uint64_t line = json_get_count(json_array_get(found, i), "line", 0);
        if (hazard == HAZARDS)
            continue;
        const struct hazard_rule *rule = &hazard_rules[hazard];
        buffer_printf(lines, "Line %" PRIu64 ", %s (%s): %s\n", line, rule->name, rule->severity,
                      rule->advice);
        json_array_append_new(explained, json_pack("{s:s, s:s, s:I, s:s}", "rule", rule->name,
                                                   "severity", rule->severity, "line",
                                                   (json_int_t)line, "advice", rule->advice));
    }
    return explained;
}
