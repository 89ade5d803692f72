/* Input: a shell script. Checks that the findings are sorted by line. */
#include "tests/fuzz/fuzz.h"
#include "validate/analysis.h"

void fuzz(struct buffer input)
{
    struct findings findings = { 0 };
    struct analysis analysis = { .findings = &findings };
    analysis_script(&analysis, buffer_text(&input), 1);
    analysis_clear(&analysis);
    for (size_t i = 0; i < findings.count; i++)
        check(findings.items[i].line >= (i ? findings.items[i - 1].line : 1));
}
