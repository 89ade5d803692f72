/* `sandpit serve`: builds the MCP server, and hands it to a transport. */
#include "cli/commands/serve.h"

#include <unistd.h>

#include "base/json_log.h"
#include "cli/commands/commands.h"
#include "control/server.h"
#include "mcp/prompts.h"
#include "os/embedded.h"
#include "sandbox/manager.h"
#include "tools/table.h"

static json_t *load_prompts(void)
{
    static const char *const names[] = { "plan", "build", "host", "test", "workflow" };
    json_t *prompts = json_array();
    for (size_t i = 0; i < ARRAY_LEN(names); i++) {
        auto_free char *file = xasprintf("%s.md", names[i]);
        json_array_append_new(prompts, prompt_parse(names[i], embedded_get(file)->data));
    }
    return prompts;
}

static bool logs_json(const struct settings *settings)
{
    return settings->log_format ? streq(settings->log_format, "json")
                                : settings->http.address && !isatty(STDERR_FILENO);
}

int command_serve(const struct settings *settings)
{
    struct error err;
    struct manager manager;
    if (logs_json(settings))
        json_log_start();
    if (manager_open(&manager, uv_default_loop(), &settings->manager, &err) < 0) {
        log_line("%s", err.message);
        return 1;
    }
    json_auto_t *prompts = load_prompts();
    struct mcp_server mcp = { .prompts = prompts,
                              .instructions = embedded_get("instructions.md")->data,
                              .max_output = settings->manager.max_output };
    tools_load(&mcp, &settings->policy, settings->require_id || settings->http.address);
    control_listen(&manager);
    int status = (settings->http.address ? serve_http : serve_stdio)(settings, &manager, &mcp);
    control_close();
    json_decref(mcp.resource_templates);
    manager_free(&manager);
    return status;
}
