/* The tools. Each has a file here and one in schemas/. Arguments arrive checked, so a tool does
 * not check them again; it does check what the agent replies. */
#pragma once

#include "tools/context.h"

/* Gives the server its tools and resources. Every peer's `client` is a struct client. */
void tools_load(struct mcp_server *server, bool require_id);

/* Parses an embedded file of schemas/. */
json_t *tools_schema(const char *file_name);

tool_fn tool_create_sandbox, tool_run_code, tool_wait_process, tool_write_file, tool_edit_file,
    tool_read_file, tool_list_sandboxes, tool_kill, tool_copy_files, tool_expose_port,
    tool_browser_test, tool_snapshot, tool_pause;
