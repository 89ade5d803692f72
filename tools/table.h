/* The MCP tools. Each has a schema in schemas/, a row in table.c, and a file here that translates
 * its arguments into a request to src/api. format/ words the longer results.
 *
 * When a tool runs, its arguments have been checked against the schema, and operation_start has
 * succeeded. The tool must end the call with result_succeed or result_fail. */
#pragma once

#include "tools/format/result.h"

/* Gives the server its tools and resources. Every peer's `client` is a struct client. */
void tools_load(struct mcp_server *server, const struct policy *policy, bool require_id);

/* Parses an embedded file of schemas/. */
json_t *tools_schema(const char *file_name);

typedef void tool_fn(struct call *call);

tool_fn tool_browser_test, tool_changes, tool_copy_files, tool_create_sandbox, tool_edit_file,
    tool_expose_port, tool_fork, tool_kill, tool_list_sandboxes, tool_pause, tool_read_file,
    tool_run_code, tool_snapshot, tool_wait_process, tool_write_file;
