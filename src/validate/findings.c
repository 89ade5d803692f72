#include "validate/findings.h"

#include "base/text.h"

const struct hazard_rule hazard_rules[HAZARDS] = {
    [HAZARD_DOWNLOAD] = { "download-and-run", "high",
                          "It runs a download without reviewing it. Save it to a file, read that, "
                          "and then run "
                          "it, or use a package manager." },
    [HAZARD_DECODED] = { "decode-and-run", "high",
                         "It runs what it has decoded, which nobody can review. Write that code "
                         "out plainly." },
    [HAZARD_REVERSE_SHELL] = { "reverse-shell", "high",
                               "It hands a shell to a network connection. Run commands with "
                               "run_code, and serve with expose_port." },
    [HAZARD_FORK_BOMB] = { "fork-bomb", "high",
                           "It starts processes without end. Bound their number, and wait for "
                           "them." },
    [HAZARD_WIPE] = { "wipe-root", "high",
                      "It deletes the root or a system folder. Name the files to delete, or use a "
                      "new "
                      "sandbox." },
    [HAZARD_CREDENTIALS] = { "credential-file", "medium",
                             "It reads a file that normally holds credentials. A sandbox has none "
                             "of the "
                             "user's; the operator can provide a token with --secret." },
    [HAZARD_METADATA] = { "metadata-address", "medium",
                          "It asks a cloud's metadata service, which hands out the machine's "
                          "credentials. Ask the user for what you need." },
};

enum hazard hazard_find(const char *name)
{
    enum hazard hazard = 0;
    while (hazard < HAZARDS && !streq(hazard_rules[hazard].name, name))
        hazard++;
    return hazard;
}

void findings_add(struct findings *findings, enum hazard hazard, uint64_t line)
{
    if (findings->skipped & 1U << hazard || findings->count == MAX_FINDINGS)
        return;
    struct finding *place = findings->items, *end = place + findings->count;
    for (; place < end && place->line <= line; place++)
        if (place->line == line && place->hazard == hazard)
            return;
    memmove(place + 1, place, (size_t)(end - place) * sizeof *place);
    *place = (struct finding){ hazard, line };
    findings->count++;
}

json_t *findings_describe(const struct findings *findings)
{
    json_t *list = json_array();
    for (size_t i = 0; i < findings->count; i++)
        json_array_append_new(list, json_pack("{s:s, s:I}", "rule",
                                              hazard_rules[findings->items[i].hazard].name, "line",
                                              (json_int_t)findings->items[i].line));
    return list;
}
