#include "tools/format/mount_notes.h"

#include "sandbox/files/mount_watch.h"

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

static void on_searched(void *ctx)
{
    struct call *call = ctx;
    json_auto_t *news = call_is_heard(call) ? mount_watch_take_news(task_of(call)->box) : NULL;
    for (size_t i = 0; i < ARRAY_LEN(notes); i++)
        add_note(call, &notes[i], news);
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
