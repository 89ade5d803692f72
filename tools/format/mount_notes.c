#include "tools/format/mount_notes.h"

#include "sandbox/files/mount_watch.h"
#include "tools/table.h"

#define MAX_NAMED 5

static const struct note {
    const char *kind, *field, *before, *after;
} notes[] = {
    { "repository", "new_repositories", "A git repository has appeared in a writable mount, at",
      "If code in the sandbox made it, git on the host will run any command in its config or "
      "hooks. Tell the user to check those before using git there." },
    { "unsearchable", "unsearched_directories",
      "A directory in a writable mount cannot be searched for git repositories:",
      "It is unreadable, too deep or too large. Tell the user to check it before using git "
      "there." },
    { "replaced", "replaced_git_files", "While code was running, the host replaced",
      "Code could write to it for a moment. Tell the user to check it." },
};

static void add_note(struct call *call, const struct note *note, const json_t *news)
{
    json_auto_t *places = json_array();
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < json_array_size(news); i++) {
        const json_t *item = json_array_get(news, i);
        if (!streq(json_get_string(item, "kind", ""), note->kind))
            continue;
        const char *path = json_get_string(item, "path", "");
        const char *host_path = json_get_string(item, "host_path", "");
        json_array_append_new(places,
                              json_pack("{s:s, s:s}", "path", path, "host_path", host_path));
        auto_free char *place = xasprintf("%.300s (%.300s on the host)", path, host_path);
        strip_controls(place);
        if (json_array_size(places) <= MAX_NAMED)
            append_to_list(&list, place);
    }
    if (json_array_size(places) == 0)
        return;
    json_object_set(call->facts, note->field, places);
    call_note(call, "%s %s%s. %s", note->before, list.data,
              json_array_size(places) > MAX_NAMED ? " and more" : "", note->after);
}

/* Git's messages when it runs into a guard. Each has both parts on one line. */
static const struct hint {
    const char *start, *end, *text;
} hints[] = {
    { "could not write config file ", ": Device or resource busy",
      "sandpit keeps the git config of a mounted repository read-only, as git on the host obeys "
      "it. The rest of the command may have worked. Use `git -c NAME=VALUE`, `git config --global` "
      "or `--no-track`, or ask the user to run it on the host." },
    { "/worktrees/", "': Read-only file system",
      "sandpit keeps the host's linked git worktrees read-only. They look prunable from here, but "
      "are in use on the host. Leave them as they are." },
};

static bool output_matches(const struct buffer *output, const struct hint *hint)
{
    for (size_t at = 0; at < output->length;) {
        const char *line = output->data + at, *newline = memchr(line, '\n', output->length - at);
        size_t length = newline ? (size_t)(newline - line) : output->length - at;
        if (memmem(line, length, hint->start, strlen(hint->start)) &&
            memmem(line, length, hint->end, strlen(hint->end)))
            return true;
        at += length + 1;
    }
    return false;
}

static void on_searched(void *ctx)
{
    struct call *call = ctx;
    json_auto_t *news = call_is_heard(call) ? mount_watch_take_news(task_of(call)->box) : NULL;
    for (size_t i = 0; i < ARRAY_LEN(notes); i++)
        add_note(call, &notes[i], news);
    for (size_t i = 0; task_of(call)->run != tool_read_file && i < ARRAY_LEN(hints); i++)
        if (output_matches(&call->delayed.body, &hints[i]))
            call_note(call, "%s", hints[i].text);
    call_resume_answer(call);
}

static void search_first(struct call *call)
{
    struct sandbox *box = task_of(call)->box;
    if (mount_watch_is_active(box))
        mount_watch_after_call(box, on_searched, call);
    else
        call_resume_answer(call);
}

void mount_notes_attach(struct call *call)
{
    if (task_of(call)->box->mount_watch)
        call->delay_answer = search_first;
}
