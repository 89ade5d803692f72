#include "tools/table.h"

#include "base/text.h"
#include "os/embedded.h"
#include "policy/policy.h"
#include "tools/resources/files.h"

enum {
    NAMES_SANDBOX = 1 << 0, /* its first line does, so no note has to */
    ONLY_WAITS = 1 << 1,    /* it has no effect unless it is given input to send */
    NEEDS_PROJECTS = 1 << 2,
    MAY_TAKE_LONG = 1 << 3,
};

/* In the order of tools/list. */
static const struct tool {
    const char *schema;
    tool_fn *run;
    enum operation_kind kind;
    unsigned flags;
} tools[] = {
    { "create_sandbox.json", tool_create_sandbox, OPERATION_CREATE, NAMES_SANDBOX },
    { "run_code.json", tool_run_code, OPERATION_EXEC, MAY_TAKE_LONG },
    { "wait_process.json", tool_wait_process, OPERATION_WAIT, ONLY_WAITS | MAY_TAKE_LONG },
    { "write_file.json", tool_write_file, OPERATION_FILE, 0 },
    { "edit_file.json", tool_edit_file, OPERATION_FILE, 0 },
    { "read_file.json", tool_read_file, OPERATION_FILE, 0 },
    { "copy_files.json", tool_copy_files, OPERATION_COPY, 0 },
    { "changes.json", tool_changes, OPERATION_CHANGES, NEEDS_PROJECTS },
    { "expose_port.json", tool_expose_port, OPERATION_PORT, 0 },
    { "browser_test.json", tool_browser_test, OPERATION_BROWSER, MAY_TAKE_LONG },
    { "snapshot.json", tool_snapshot, OPERATION_SNAPSHOT, 0 },
    { "fork.json", tool_fork, OPERATION_SNAPSHOT, NAMES_SANDBOX },
    { "pause.json", tool_pause, OPERATION_PAUSE, NAMES_SANDBOX },
    { "list_sandboxes.json", tool_list_sandboxes, OPERATION_LIST, 0 },
    { "kill.json", tool_kill, OPERATION_KILL, 0 },
};

/* For the audit log: the arguments that say what a call is about, and never its data. */
static void append_detail(const struct call *call, struct buffer *detail)
{
    static const char *const names[] = { "language", "action",    "direction",     "name",
                                         "path",     "host_path", "port",          "url",
                                         "repo",     "ref",       "from_snapshot", "delete_files",
                                         "project",  "branch",    "count" };
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        const json_t *value = json_object_get(call->args, names[i]);
        if (!value)
            continue;
        auto_buffer struct buffer dumped = { 0 };
        if (!json_is_string(value))
            json_append_dump(&dumped, value);
        call_detail_append(detail, names[i], json_string_value(value) ?: buffer_text(&dumped),
                           streq(names[i], "url") || streq(names[i], "repo"));
    }
}

static void on_started(void *ctx, const struct error *err)
{
    struct call *call = ctx;
    const struct tool *tool = call->tool->data;
    if (err) {
        result_fail(call, err);
        return;
    }
    if (tool->flags & MAY_TAKE_LONG)
        timeline_begin_call(call, call_operation(call), &result_of(call)->timeline);
    tool->run(call);
}

/* A call that is refused is an operation too, so that the audit log has it. */
static void invoke(struct call *call, const struct error *refusal)
{
    const struct tool *tool = call->tool->data;
    auto_buffer struct buffer detail = { 0 };
    append_detail(call, &detail);
    struct call_description description = { .name = json_get_string(call->tool->schema, "name", ""),
                                            .detail = detail.data,
                                            .job_id = call_string(call, "process_id"),
                                            .code = json_object_get(call->args, "code") };
    result_begin(call, tool->kind, &description, tool->flags & NAMES_SANDBOX);
    call->only_waits =
        tool->flags & ONLY_WAITS && !call_has(call, "stdin") && !call_flag(call, "close_stdin");
    if (refusal)
        result_fail(call, refusal);
    else
        operation_start(call_operation(call), on_started, call);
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

static void hide_argument(json_t *schema, const char *name)
{
    json_t *properties = json_object_get(json_object_get(schema, "inputSchema"), "properties");
    json_set_flag(json_object_get(properties, name), "x-unlisted", true);
}

/* What the flags make useless is left out of tools/list, since a model pays for that on every turn.
 * It can still be called, and then says which flag it needs. */
void tools_load(struct mcp_server *server, const struct policy *policy, bool require_id)
{
    static const struct tool reader = { NULL, resources_read, OPERATION_EXISTING_FILE, 0 };
    static struct mcp_tool table[ARRAY_LEN(tools)], list, read;
    for (size_t i = 0; i < ARRAY_LEN(tools); i++) {
        table[i] = (struct mcp_tool){ tools_schema(tools[i].schema), invoke, &tools[i], false };
        if (require_id)
            require_sandbox_id(table[i].schema);
        if (policy->project_count > 0 || policy->share_count > 0)
            continue;
        hide_argument(table[i].schema, "project");
        json_set_flag(table[i].schema, "x-unlisted", tools[i].flags & NEEDS_PROJECTS);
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
