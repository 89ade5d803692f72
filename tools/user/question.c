#include "tools/user/question.h"

#include "base/memory.h"
#include "base/text.h"

/* Both are in the order of enum answer, from ANSWER_NO. */
static const struct choice host_choices[] = {
    { "deny", "Deny" },
    { "allow_sandbox", "Allow for this sandbox" },
    { "allow_principal", "Allow for all my sandboxes, until the server exits" },
    { 0 },
};
static const struct choice apply_choices[] = {
    { "deny", "Do not apply" },
    { "apply", "Apply these changes" },
    { 0 },
};

/* Clients may render Markdown, so what code chose goes between backticks, and has none itself. */
void question_put(struct call *call, const struct question *question, elicitation_cb *done)
{
    auto_free char *subject = xstrdup(question->subject);
    for (char *backtick = subject; (backtick = strchr(backtick, '`'));)
        *backtick = '\'';
    bool is_host = question->kind == QUESTION_HOST;
    auto_free char *message =
        is_host ? xasprintf("Code in sandbox %s wants to connect to `%s`, which is not allowed. It "
                            "could send anything in the sandbox there.",
                            question->sandbox, subject)
                : xasprintf("The agent wants to apply the changes of sandbox %s.\n\n```\n%s```",
                            question->sandbox, subject);
    elicitation_start(call, message, is_host ? host_choices : apply_choices, done);
}

enum answer question_answer_of(int choice)
{
    return choice < 0 ? ANSWER_NONE : (enum answer)(ANSWER_NO + choice);
}
