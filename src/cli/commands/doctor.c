/* `sandpit doctor`: starts a real sandbox on each backend, and there tries each language, a copy
 * and the browser. */
#include <stdio.h>
#include <sys/utsname.h>

#include "api/browser_test.h"
#include "api/copy.h"
#include "api/create.h"
#include "api/exec.h"
#include "base/clock.h"
#include "cli/commands/commands.h"
#include "cli/term/output.h"
#include "cli/term/progress.h"
#include "net/parent_proxy.h"
#include "sandbox/client.h"
#include "tools/format/notices.h"

#define TRIAL_MS 20000
#define MAX_DETAIL 300

static const struct trial {
    const char *language, *code;
    enum verdict on_failure;
} trials[] = {
    { "python", "import sys; print(sys.version.split()[0], 'at', sys.executable)", VERDICT_FAIL },
    { "bash", "echo \"$BASH_VERSION at $BASH\"", VERDICT_FAIL },
    { "javascript", "console.log(process.version, 'at', process.execPath)", VERDICT_WARN },
    { "ruby", "puts RUBY_DESCRIPTION", VERDICT_WARN },
    { "c", "#include <stdio.h>\nint main(void) { puts(__VERSION__); }", VERDICT_WARN },
    { "cpp", "#include <cstdio>\nint main() { std::puts(__VERSION__); }", VERDICT_WARN },
};

/* The checks of one backend. */
struct doctor {
    struct manager manager;
    struct operation *op;
    bool has_image;
    json_t *checks;
    size_t *printed; /* how many checks have been printed; NULL for --json */
    uint64_t started_ms;
    const struct trial *trial;
    bool is_extra; /* only --all asked for it: it gets one line, and a failure is a warning */
};

static void print_new_checks(const json_t *checks, size_t *printed)
{
    progress_clear();
    for (const json_t *check; printed && (check = json_array_get(checks, *printed)); ++*printed) {
        printf("%-5s %-15s ", json_get_string(check, "status", ""),
               json_get_string(check, "name", ""));
        output_cell(json_get_string(check, "detail", ""), 0);
        putchar('\n');
    }
    fflush(stdout);
}

static void begin_trying(struct doctor *doctor, const char *what)
{
    print_new_checks(doctor->checks, doctor->printed);
    progress_show("Trying %s", what);
}

static void finish(struct doctor *doctor)
{
    operation_free(doctor->op);
    manager_close(&doctor->manager);
}

static void on_browsed(void *ctx, const struct browser_result *result, const struct error *err)
{
    struct doctor *doctor = ctx;
    const char *problem = err ? err->message : json_get_string(result->report, "problem", NULL);
    backend_add_check(doctor->checks, "browser", problem ? VERDICT_WARN : VERDICT_OK, "%s",
                      problem ?: "Chromium opened a page");
    finish(doctor);
}

static void on_copied(void *ctx, const struct copy_result *result, const struct error *err)
{
    struct doctor *doctor = ctx;
    if (err)
        backend_add_check(doctor->checks, "copy and clone", VERDICT_FAIL,
                          "%s The helper needs libgit2, libjpeg, libpng and OpenSSL 3 on the host.",
                          err->message);
    else
        backend_add_check(doctor->checks, "copy and clone", VERDICT_OK,
                          "the confined helper copied a file");
    begin_trying(doctor, "the browser");
    api_browser_test(doctor->op,
                     &(struct browser_request){ .url = "about:blank", .timeout_ms = TRIAL_MS },
                     on_browsed, doctor);
}

static void try_copy(struct doctor *doctor)
{
    auto_free char *file = realpath("/usr/bin/env", NULL);
    begin_trying(doctor, "a copy");
    api_copy_in_unchecked(doctor->op, file ?: "/usr/bin/env", "copy", on_copied, doctor);
}

static void try_next_language(struct doctor *doctor);

static void on_tried(void *ctx, const struct exec_result *result, const struct error *err)
{
    struct doctor *doctor = ctx;
    auto_buffer struct buffer output = { 0 };
    struct chunk chunk;
    for (size_t offset = 0; result && chunk_next(result->output, &offset, &chunk);)
        buffer_append(&output, chunk.bytes, chunk.length);
    const struct trial *trial = doctor->trial++;
    const char *text = buffer_text(&output), *name = trial->language;
    int length = (int)MIN(strcspn(text, "\n"), MAX_DETAIL);

    if (!result)
        backend_add_check(doctor->checks, name, trial->on_failure, "%s", err->message);
    else if (result->reply.status == EXEC_OK)
        backend_add_check(doctor->checks, name, VERDICT_OK, "%.*s", length, text);
    else
        backend_add_check(doctor->checks, name, trial->on_failure,
                          "It does not run in a sandbox (%.*s). %s", length, text,
                          doctor->has_image ? "Use an --image that has it."
                                            : "Put another one first on PATH.");
    try_next_language(doctor);
}

static void try_next_language(struct doctor *doctor)
{
    const struct trial *trial = doctor->trial;
    if (trial == trials + ARRAY_LEN(trials)) {
        try_copy(doctor);
        return;
    }
    struct exec_request job = { .language = trial->language,
                                .code = { trial->code, strlen(trial->code) } };
    begin_trying(doctor, trial->language);
    api_exec(doctor->op, &job, &(struct wait_options){ .wait_ms = TRIAL_MS }, on_tried, doctor);
}

static void report_network(struct doctor *doctor, const struct sandbox_info *box)
{
    json_auto_t *hosts = host_rules_describe(box->allowed_hosts);
    auto_buffer struct buffer list = { 0 };
    for (size_t i = 0; i < json_array_size(hosts); i++)
        append_to_list(&list, json_string_value(json_array_get(hosts, i)));
    struct error err;
    for (int is_plain = 0; is_plain <= 1; is_plain++) {
        if (parent_proxy_choose(&(struct route){ 0 }, is_plain, &(struct endpoint){ 0 }, &err) <
            0) {
            backend_add_check(doctor->checks, "network", list.length ? VERDICT_FAIL : VERDICT_WARN,
                              "%s", err.message);
            return;
        }
    }
    bool is_ok = box->is_transparent && !box->launch.has_network_device;
    backend_add_check(
        doctor->checks, "network", is_ok ? VERDICT_OK : VERDICT_WARN, "%s%s%s%s",
        list.length ? "allowed: "
                    : "no host is allowed; --allow-public-registries and --allow-host add some",
        buffer_text(&list), box->is_transparent ? "" : ". " NETWORK_ONLY_NAMES,
        box->launch.has_network_device ? " " NETWORK_UNCONFINED : "");
}

static void report_host_sockets(struct doctor *doctor, const struct sandbox_info *box)
{
    if (box->launch.host_sockets_reachable)
        backend_add_check(doctor->checks, "host sockets", VERDICT_WARN,
                          "code can connect to those in a mount or under /usr. Guarding them needs "
                          "Landlock 9, or else Linux 5.19 with the unix_diag module and a "
                          "kernel.yama.ptrace_scope below 3. For gVisor, leave out --host-uds.");
    else
        backend_add_check(doctor->checks, "host sockets", VERDICT_OK, "out of reach");
}

static void report_launch(struct doctor *doctor, const struct backend *backend,
                          const struct create_result *result, const struct error *err)
{
    auto_buffer struct buffer detail = { 0 };
    if (err)
        buffer_puts(&detail, err->message);
    else
        buffer_printf(&detail, "a sandbox started in %d ms (isolation: %s)",
                      (int)(monotonic_ms() - doctor->started_ms), result->sandbox.isolation);
    if (backend->caveat && doctor->is_extra)
        buffer_printf(&detail, " [%s]", backend->caveat);
    else if (backend->caveat)
        backend_add_check(doctor->checks, "tests", VERDICT_WARN, "%s", backend->caveat);
    enum verdict failure = doctor->is_extra ? VERDICT_WARN : VERDICT_FAIL;
    backend_add_check(doctor->checks, backend->name, err ? failure : VERDICT_OK, "%s", detail.data);
}

static void on_created(void *ctx, const struct create_result *result, const struct error *err)
{
    struct doctor *doctor = ctx;
    const struct backend *backend = doctor->manager.options.backends.list[0].backend;
    report_launch(doctor, backend, result, err);
    if (err || doctor->is_extra) {
        finish(doctor);
        return;
    }
    if (backend->doctor)
        backend->doctor(&doctor->manager.host, doctor->checks);
    doctor->has_image = result->sandbox.image;
    report_network(doctor, &result->sandbox);
    report_host_sockets(doctor, &result->sandbox);
    try_next_language(doctor);
}

/* Returns false if no backend can be tried. */
static bool examine(struct doctor *doctor, struct manager_options options,
                    struct enabled_backend enabled)
{
    struct error err;
    options.backends = (struct enabled_backends){ { enabled }, 1 };
    if (manager_open(&doctor->manager, uv_default_loop(), &options, &err) < 0) {
        backend_add_check(doctor->checks, "state folder", VERDICT_FAIL, "%s", err.message);
        return false;
    }
    if (json_array_size(doctor->checks) == 1) /* for the first backend */
        backend_add_check(doctor->checks, "state folder", VERDICT_OK, "%s",
                          doctor->manager.store.path);

    struct client client = { .manager = &doctor->manager, .principal = LOCAL_PRINCIPAL };
    doctor->op = operation_new(&client, &(struct operation_spec){ .kind = OPERATION_LOCAL });
    begin_trying(doctor, enabled.backend->name);
    doctor->started_ms = monotonic_ms();
    api_create(doctor->op, &(struct create_request){ .temporary = true }, on_created, doctor);
    uv_run(doctor->manager.loop, UV_RUN_DEFAULT);
    manager_free(&doctor->manager);
    return true;
}

static void examine_each(const struct settings *settings, json_t *checks, size_t *printed)
{
    const struct enabled_backends *asked = &settings->manager.backends;
    for (size_t i = 0; i < asked->count; i++)
        if (!examine(&(struct doctor){ .checks = checks, .printed = printed, .trial = trials },
                     settings->manager, asked->list[i]))
            return;
    for (const struct backend *const *other = backends; settings->all_backends && *other; other++)
        if (!enabled_backends_find(asked, *other))
            examine(&(struct doctor){ .checks = checks, .printed = printed, .is_extra = true },
                    settings->manager, (struct enabled_backend){ *other, (*other)->prices });
}

/* The others are tried only on request, since that may download an image or cost money. */
static void list_untried(const struct enabled_backends *tried)
{
    auto_buffer struct buffer names = { 0 };
    for (const struct backend *const *backend = backends; *backend; backend++)
        if (!enabled_backends_find(tried, *backend))
            append_to_list(&names, (*backend)->name);
    if (names.length > 0)
        fprintf(stderr, "\n--all, or --backend NAME, tries the other backends: %s.\n", names.data);
}

static bool none_failed(const json_t *checks)
{
    for (size_t i = 0; i < json_array_size(checks); i++)
        if (streq(json_get_string(json_array_get(checks, i), "status", ""), "fail"))
            return false;
    return true;
}

int command_doctor(const struct settings *settings)
{
    json_auto_t *checks = json_array();
    size_t count = 0, *printed = settings->json ? NULL : &count;
    struct utsname system = { 0 };
    uname(&system);
    backend_add_check(checks, "host", VERDICT_OK, "sandpit %s on %s %s, %s", SANDPIT_VERSION,
                      system.sysname, system.release, system.machine);
    examine_each(settings, checks, printed);
    print_new_checks(checks, printed);

    json_auto_t *report = json_pack("{s:b, s:O}", "ok", none_failed(checks), "checks", checks);
    if (settings->json)
        output_json(report);
    else if (!settings->all_backends)
        list_untried(&settings->manager.backends);
    return none_failed(checks) ? 0 : 1;
}
