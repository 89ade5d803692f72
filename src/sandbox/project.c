#include "sandbox/project.h"

#include "sandbox/core/sandbox_private.h"
#include "sandbox/start.h"
#include "store/project.h"
#include "wire/project_reports.h"

static json_t *writable_shares(const struct policy *policy)
{
    json_t *paths = json_array();
    for (size_t i = 0; i < policy->share_count; i++)
        if (policy->shares[i].writable)
            json_array_append_new(paths, json_from_text(policy->shares[i].path));
    return paths;
}

struct transfer_spec project_transfer(const struct sandbox *box, const char *action)
{
    const struct project_record *project = &box->metadata->project;
    auto_free char *directory = project_path(&box->manager->store, box->id);
    json_t *job = json_pack("{s:s, s:s, s:s*, s:s*}", "kind", "project", "action", action, "commit",
                            project->commit, "sandbox_commit", project->sandbox_commit);
    json_set_string(job, "copied_branch", project->branch ?: "");
    json_set_string(job, "directory", directory);
    json_set_string(job, "path", project->host_path);
    json_set_string(job, "top", project->top ?: project->host_path);
    json_object_set_new(job, "writable_shares", writable_shares(box->manager->options.policy));
    json_t *args = json_pack("{s:s, s:b}", "path", GUEST_WORKSPACE, "clone", true);
    json_set_count(args, "limit", box->spec.limits.disk_mb * MIB);
    return (struct transfer_spec){
        .job = job, .op = "project", .args = args, .outward = !streq(action, "attach")
    };
}

bool project_choose_default(const struct manager *manager, struct project_grant *out,
                            struct error *why)
{
    const char *path = projects_default(manager->options.policy, why);
    return path &&
           projects_resolve(manager->options.policy, manager->store.path, path, out, why) == 0;
}

void project_note_missing(struct sandbox *box, const struct error *why)
{
    if (why->code)
        box->notices.no_project = xstrdup(why->message);
}

static void record(struct sandbox *box, json_t *written, const struct attach_report *report)
{
    struct project_record *project = &box->metadata->project;
    if (report->is_plain)
        metadata_set(&project->top, project->host_path);
    metadata_set(&project->commit, report->commit);
    metadata_set(&project->sandbox_commit, report->sandbox_commit);
    metadata_set(&project->branch, report->branch);
    project->files = report->files;
    box->notices.attached_project = json_incref(written);
}

static void on_filled(void *box, json_t *written, json_t *clone, const struct error *err)
{
    struct attach_report report;
    reply_decode_attach(written, &report);
    if (!err)
        record(box, written, &report);
    sandbox_end_filling(box, err);
}

/* Only a failure that the helper reports before the copy is complete leaves no files behind. */
static void on_filled_unasked(void *ctx, json_t *written, json_t *clone, const struct error *err)
{
    struct sandbox *box = ctx;
    struct attach_report report;
    reply_decode_attach(written, &report);
    if (!err || !json_object_get(written, "error") || report.is_copied) {
        on_filled(box, written, clone, err);
        return;
    }
    box->notices.no_project =
        xasprintf("%s was not copied in. %s", box->metadata->project.host_path, err->message);
    metadata_copy_project(box->metadata, &(struct sandbox_metadata){ 0 });
    project_discard(&box->manager->store, box->id);
    gc_empty_trash(&box->manager->gc);
    sandbox_end_filling(box, NULL);
}

static void on_progress(void *box, const char *line, size_t length)
{
    sandbox_report_progress(box, line);
}

void project_fill(struct sandbox *box, const struct project_grant *grant, bool was_asked)
{
    metadata_set(&box->metadata->project.host_path, grant->path);
    metadata_set(&box->metadata->project.top, grant->top);
    project_create(&box->manager->store, box->id);
    struct transfer_spec spec = project_transfer(box, "attach");
    json_set_flag(spec.job, "must_not_be_ignored", grant->must_not_be_ignored);
    json_set_flag(spec.job, "needs_repository", !was_asked);
    spec.progress = on_progress;
    spec.done = was_asked ? on_filled : on_filled_unasked;
    spec.ctx = box;
    transfer_start(box, &spec);
}
