/* `sandpit config`: prints the snippet that adds sandpit to an MCP client. */
#include <stdio.h>
#include <strings.h>

#include "cli/commands/commands.h"
#include "cli/term/output.h"

#define VARIABLE "SANDPIT_TOKEN"

static const struct mcp_client {
    const char *name;
    const char *servers_key; /* NULL for TOML */
    bool wants_type;
    const char *place;
    const char *variable; /* the client's syntax for the token variable; NULL if it lacks HTTP */
} clients[] = {
    { "claude-code", "mcpServers", false, ".mcp.json in your project, or ~/.claude.json",
      "${" VARIABLE "}" },
    { "claude-desktop", "mcpServers", false, "~/.config/Claude/claude_desktop_config.json", NULL },
    { "cursor", "mcpServers", false, ".cursor/mcp.json in your project, or ~/.cursor/mcp.json",
      "${env:" VARIABLE "}" },
    { "vscode", "servers", true, ".vscode/mcp.json in your project, or your profile's mcp.json",
      "${env:" VARIABLE "}" },
    { "codex", NULL, false, "~/.codex/config.toml", VARIABLE },
    { "gemini", "mcpServers", false, "~/.gemini/settings.json", "${" VARIABLE "}" },
};

static const struct mcp_client *find_client(const char *name)
{
    auto_buffer struct buffer names = { 0 };
    for (size_t i = 0; i < ARRAY_LEN(clients); i++) {
        if (name && strcasecmp(clients[i].name, name) == 0)
            return &clients[i];
        append_to_list(&names, clients[i].name);
    }
    log_line("Name the client, which is one of: %s, e2b.", names.data);
    return NULL;
}

static json_t *entry_for_stdio(const struct mcp_client *client, const struct settings *settings)
{
    auto_free char *path = realpath("/proc/self/exe", NULL);
    json_t *args = json_pack("[s]", "serve");
    json_array_extend(args, settings->flags);
    return json_pack("{s:s*, s:o, s:o}", "type", client->wants_type ? "stdio" : NULL, "command",
                     json_from_text(path ?: "sandpit"), "args", args);
}

/* mcp-remote bridges stdio to HTTP, and expands the variable. The header has no space in it,
 * because some clients split arguments at spaces. */
static json_t *entry_for_bridge(const struct http_options *http, const char *url)
{
    json_t *args =
        json_pack("[sss s*]", "-y", "mcp-remote", url, http->key ? NULL : "--allow-http");
    json_t *entry = json_pack("{s:s, s:o}", "command", "npx", "args", args);
    if (!http->no_auth) {
        json_array_append_new(args, json_string("--header"));
        json_array_append_new(args, json_string("Authorization:${SANDPIT_AUTHORIZATION}"));
        json_object_set_new(entry, "env",
                            json_pack("{s:s}", "SANDPIT_AUTHORIZATION", "Bearer TOKEN"));
    }
    return entry;
}

/* The snippet never contains the token, because such files get committed. */
static json_t *entry_for_http(const struct mcp_client *client, const struct http_options *http)
{
    auto_free char *url = routes_url(http, http->endpoint.port);
    if (!client->variable)
        return entry_for_bridge(http, url);
    if (!client->servers_key)
        return json_pack("{s:s, s:s*}", "url", url, "bearer_token_env_var",
                         http->no_auth ? NULL : client->variable);
    return json_pack(
        "{s:s, s:s, s:o*}", "type", "http", "url", url, "headers",
        http->no_auth ? NULL : json_pack("{s:s+}", "Authorization", "Bearer ", client->variable));
}

/* JSON strings and arrays of strings are also valid TOML. */
static void print_toml(json_t *entry)
{
    const char *key;
    json_t *value;
    printf("[mcp_servers.sandpit]");
    json_object_foreach (entry, key, value) {
        printf("\n%s = ", key);
        json_dumpf(value, stdout, JSON_ENCODE_ANY);
    }
    putchar('\n');
}

static void print_json(const struct mcp_client *client, json_t *entry)
{
    json_auto_t *snippet = json_pack("{s:{s:O}}", client->servers_key, "sandpit", entry);
    output_json(snippet);
}

static void print_http_advice(const struct mcp_client *client, const struct settings *settings)
{
    auto_free char *usual = xasprintf("%s/" TOKENS_IN_STATE_DIRECTORY, settings->manager.state_dir);
    if (!settings->http.no_auth)
        fprintf(stderr, "%s one from the server's %s.\n",
                client->variable ? "Start the client with " VARIABLE " set to a token:"
                                 : "Replace TOKEN with",
                settings->http.token_file ?: usual);
    fputs("The client does not start the server. Run `sandpit serve` with these flags.\n", stderr);
}

static void print_advice(const struct mcp_client *client, const struct settings *settings)
{
    const struct policy_flags *flags = &settings->policy_flags;
    fprintf(stderr, "Add this to %s.\n", client->place);
    if (streq(client->name, "gemini"))
        fputs("`gemini -p` hides write_file, unless it is given --approval-mode auto_edit.\n",
              stderr);
    if (settings->http.address)
        print_http_advice(client, settings);
    if (!flags->projects && !settings->http.address)
        fputs("To let the agent work on a copy of the project that the client has open, add "
              "--project .\n",
              stderr);
    if (!flags->shares)
        fputs("To let the agent use a folder of yours, add --share DIR, or --share DIR:rw for "
              "writing.\n",
              stderr);
    if (!flags->registries && !flags->public_registries)
        fprintf(stderr,
                "%sFor pip, npm and apt, add --allow-registries; for an API, --allow-host HOST.\n",
                json_array_size(flags->hosts) ? "" : "Sandboxes have no network. ");
    if (json_array_size(flags->secrets))
        fputs("The server needs the variables that --secret names. Many clients pass only those "
              "that are listed in the snippet, under \"env\".\n",
              stderr);
}

/* The key is read by the shell, so that it is not printed. */
static int print_e2b_variables(const struct settings *settings)
{
    const struct http_options *http = &settings->http;
    if (!http->address) {
        log_line("Give the server's address, as in --http 127.0.0.1:8080.");
        return EXIT_USAGE;
    }
    auto_free char *url = routes_url(http, http->endpoint.port);
    auto_free char *usual = xasprintf("%s/" TOKENS_IN_STATE_DIRECTORY, settings->manager.state_dir);
    auto_buffer struct buffer address = { 0 }, file = { 0 };
    *strrchr(url, '/') = '\0';
    append_shell_word(&address, url);
    append_shell_word(&file, http->token_file ?: usual);
    printf("export E2B_API_URL=%s\nexport E2B_SANDBOX_URL=%s\n", address.data, address.data);
    if (http->no_auth)
        puts("export E2B_API_KEY=e2b_0000000000000000000000000000000000000000");
    else
        printf("export E2B_API_KEY=\"$(awk '!/^#/ && NF { print $2; exit }' %s)\"\n", file.data);
    fflush(stdout);
    fputs("Start `sandpit serve --e2b-api` with these flags, and then run the lines above in your "
          "shell. The key is the first token in the server's file.\n",
          stderr);
    return 0;
}

int command_config(const struct settings *settings)
{
    if (settings->operand && strcasecmp(settings->operand, "e2b") == 0)
        return print_e2b_variables(settings);
    const struct mcp_client *client = find_client(settings->operand);
    if (!client)
        return EXIT_USAGE;

    json_auto_t *entry = settings->http.address ? entry_for_http(client, &settings->http)
                                                : entry_for_stdio(client, settings);
    if (client->servers_key)
        print_json(client, entry);
    else
        print_toml(entry);
    fflush(stdout);

    print_advice(client, settings);
    return 0;
}
