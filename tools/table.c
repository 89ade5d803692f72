#include "tools/table.h"

#include "os/embedded.h"
#include "sandbox/core/pause.h"
#include "sandbox/files/mount_watch.h"
#include "tools/audit.h"
#include "tools/resources.h"

enum need {
    NEEDS_NOTHING,
    NEEDS_SANDBOX,          /* the default one is made on first use */
    NEEDS_READY_SANDBOX,    /* the same, but a tunnel could overtake the agent's set-up */
    NEEDS_EXISTING_SANDBOX, /* a new one could not have what the call asks for */
};

/* In the order of tools/list. */
static const struct tool {
    const char *schema;
    tool_fn *run;
    enum need need;
} tools[] = {
    { "create_sandbox.json", tool_create_sandbox, NEEDS_NOTHING },
    { "run_code.json", tool_run_code, NEEDS_SANDBOX },
    { "wait_process.json", tool_wait_process, NEEDS_EXISTING_SANDBOX },
    { "write_file.json", tool_write_file, NEEDS_SANDBOX },
    { "edit_file.json", tool_edit_file, NEEDS_SANDBOX },
    { "read_file.json", tool_read_file, NEEDS_SANDBOX },
    { "copy_files.json", tool_copy_files, NEEDS_READY_SANDBOX },
    { "expose_port.json", tool_expose_port, NEEDS_SANDBOX },
    { "browser_test.json", tool_browser_test, NEEDS_READY_SANDBOX },
    { "snapshot.json", tool_snapshot, NEEDS_NOTHING },
    { "pause.json", tool_pause, NEEDS_EXISTING_SANDBOX },
    { "list_sandboxes.json", tool_list_sandboxes, NEEDS_NOTHING },
    { "kill.json", tool_kill, NEEDS_NOTHING },
};

static void run_after_writes(void *ctx, json_t *reply, const struct buffer *body,
                             const struct error *err)
{
    struct call *call = ctx;
    struct sandbox *box = task_of(call)->box;
    task_on_cancel(call, NULL, NULL);
    if (err || !call->sink)
        call_fail(call, err ?: &(struct error){ ERR_UNAVAILABLE, "Cancelled by the client." });
    else
        task_of(call)->run(call, box);
    sandbox_allow_freeze(box);
}

static void run_when_ready(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    tool_fn *tool = task_of(call)->run;
    if (err && call->sink && mount_watch_has_stopped(task_of(call)->box)) {
        struct error why;
        if (task_restart_sandbox(call, &why) < 0)
            call_fail(call, &why);
        else
            sandbox_when_ready(task_of(call)->box, run_when_ready, call);
        return;
    }
    if (err || !call->sink) {
        call_fail(call, err ?: &(struct error){ ERR_UNAVAILABLE, "Cancelled by the client." });
        return;
    }
    if (tool != tool_pause) /* a pause may have been waiting too, ahead of it */
        sandbox_wake(task_of(call)->box);
    const struct guest_client *guest = task_of(call)->box->guest;
    if (((const struct tool *)call->tool->data)->need != NEEDS_READY_SANDBOX ||
        !(guest_client_has_request(guest, "write") || guest_client_has_request(guest, "edit"))) {
        tool(call, task_of(call)->box);
        return;
    }
    /* Its tunnel would overtake an earlier write that is waiting for the disk. */
    sandbox_inhibit_freeze(task_of(call)->box);
    task_request(call, &(struct request_spec){ .op = "barrier", .done = run_after_writes });
}

/* Whoever is over a quota can still see what is running, and end it. */
static int check_quotas(struct call *call, struct error *err)
{
    tool_fn *tool = task_of(call)->run;
    uint64_t wait_ms;
    if (tool == tool_kill || tool == tool_list_sandboxes ||
        quota_admit_call(client_of(call)->manager, client_of(call)->principal, &wait_ms, err) == 0)
        return 0;
    if (err->code == ERR_LIMIT)
        json_object_set_new(call->facts, "retry_after_s", json_seconds(wait_ms));
    return -1;
}

static int admit(struct call *call, struct error *err)
{
    enum need need = ((const struct tool *)call->tool->data)->need;
    if (check_quotas(call, err) < 0)
        return -1;
    return need == NEEDS_NOTHING || task_open_sandbox(call, need != NEEDS_EXISTING_SANDBOX, err)
               ? 0
               : -1;
}

static void invoke(struct call *call, const struct error *refusal)
{
    const struct tool *tool = call->tool->data;
    struct task *task = task_start(call, tool->run);
    struct error err;
    journal_open(call);
    if (refusal || admit(call, &err) < 0) {
        call_fail(call, refusal ?: &err);
        return;
    }
    journal_begin(call);
    if (task->box && (mount_watch_before_call(task->box) || sandbox_has_queue(task->box) ||
                      tool->need == NEEDS_READY_SANDBOX))
        sandbox_when_ready(task->box, run_when_ready, call);
    else
        tool->run(call, task->box);
}

static void invoke_read_resource(struct call *call, const struct error *refusal)
{
    struct error err;
    invoke(call, !refusal && resources_admit_read(call, &err) < 0 ? &err : refusal);
}

static void require_sandbox_id(json_t *schema)
{
    json_t *input = json_object_get(schema, "inputSchema");
    json_t *property = json_object_get(json_object_get(input, "properties"), "sandbox_id");
    if (!property)
        return;
    json_set_string(property, "description", "The id or name from create_sandbox.");
    if (!json_object_get(input, "required"))
        json_object_set_new(input, "required", json_array());
    json_array_append_new(json_object_get(input, "required"), json_string("sandbox_id"));
}

json_t *tools_schema(const char *file_name)
{
    const struct embedded *file = embedded_get(file_name);
    return json_parse_object(file->data, file->length);
}

void tools_load(struct mcp_server *server, bool require_id)
{
    static const struct tool reader = { NULL, resources_read, NEEDS_EXISTING_SANDBOX };
    static struct mcp_tool table[ARRAY_LEN(tools)], list, read;
    for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
        table[i] = (struct mcp_tool){ tools_schema(tools[i].schema), invoke, &tools[i], false };
        if (require_id)
            require_sandbox_id(table[i].schema);
    }
    list = (struct mcp_tool){ NULL, resources_list, NULL, true };
    read = (struct mcp_tool){ json_pack("{s:s}", "name", "resources/read"), invoke_read_resource,
                              &reader, true };
    server->tools = table;
    server->tool_count = ARRAY_LEN(tools);
    server->list_resources = &list;
    server->read_resource = &read;
    server->resource_templates = resources_templates();
}
