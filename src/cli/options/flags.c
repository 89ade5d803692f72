#include "cli/options/flags.h"

#include <stdio.h>

#include "cli/options/settings.h"

#define FOR_LAUNCHERS (FOR_RUNNERS | FOR_DOCTOR)
#define MAX_SECONDS 1e10
#define USAGE_WIDTH 25
#define AT(member) offsetof(struct settings, member)

const struct flag flag_table[] = {
    { "--language", "-l", FOR_RUN, FLAG_TEXT, AT(language), "LANGUAGE", NULL,
      "python, bash, javascript, typescript, ruby, r, c, cpp, go, rust or java (default: as the "
      "file says, else python)",
      0, 0 },
    { "--code", "-c", FOR_RUN, FLAG_TEXT, AT(code), "CODE", NULL, "run this instead of a file", 0,
      0 },
    { "--timeout", NULL, FOR_RUN, FLAG_SECONDS, AT(timeout_ms), "SECONDS", NULL,
      "stop the code after this long, and exit with 124", 0.001, MAX_SECONDS },
    { "--stat", NULL, FOR_DIFF, FLAG_SWITCH, AT(changes.stat), NULL, NULL,
      "list the changed files instead of the patch", 0, 0 },
    { "--branch", NULL, FOR_APPLY, FLAG_TEXT, AT(changes.branch), "NAME", NULL,
      "make this new branch of the sandbox's commits and changes, and change no working file", 0,
      0 },
    { "--digest", NULL, FOR_APPLY, FLAG_TEXT, AT(changes.digest), "DIGEST", NULL,
      "fail unless the changes are still those of the diff that gave this", 0, 0 },
    { "--undo", NULL, FOR_APPLY, FLAG_SWITCH, AT(changes.undo), NULL, NULL,
      "take back the sandbox's last apply", 0, 0 },
    { "--by", NULL, FOR_USAGE, FLAG_CHOICE, AT(query.by), "day|principal|backend|sandbox", "day",
      "how to group the totals", 0, 0 },
    { "--follow", "-f", FOR_AUDIT, FLAG_SWITCH, AT(query.follow), NULL, NULL,
      "show the latest entries, and then each new one", 0, 0 },
    { "--kind", NULL, FOR_AUDIT, FLAG_TEXT, AT(query.kind), "KIND", NULL,
      "only call, lifecycle or egress", 0, 0 },
    { "--principal", NULL, FOR_QUERIES | FOR_SHELL | FOR_CHANGES, FLAG_TEXT, AT(query.principal),
      "NAME", NULL, "only this principal's sandboxes", 0, 0 },
    { "--sandbox", NULL, FOR_AUDIT, FLAG_TEXT, AT(query.sandbox), "ID", NULL,
      "only this sandbox, by id or name", 0, 0 },
    { "--host", NULL, FOR_AUDIT, FLAG_TEXT, AT(query.host), "HOST[:PORT]", NULL,
      "only this host, *.suffix or range", 0, 0 },
    { "--verdict", NULL, FOR_AUDIT, FLAG_TEXT, AT(query.verdict), "VERDICT", NULL,
      "only allowed, denied or failed", 0, 0 },
    { "--since", NULL, FOR_QUERIES, FLAG_TEXT, AT(query.since), "TIME", NULL,
      "start at this age (10m, 2h, 7d) or date (2026-01-31T14:00)", 0, 0 },
    { "--until", NULL, FOR_QUERIES, FLAG_TEXT, AT(query.until), "TIME", NULL,
      "before this age or date", 0, 0 },
    { "--json", NULL, FOR_DOCTOR | FOR_LS | FOR_QUERIES | FOR_IMAGE, FLAG_SWITCH, AT(json), NULL,
      NULL, "print JSON", 0, 0 },
    { "--all", NULL, FOR_DOCTOR, FLAG_SWITCH, AT(all_backends), NULL, NULL,
      "start a sandbox on every other backend too, which may pull an image or cost money", 0, 0 },
    { "--name", NULL, FOR_IMAGE, FLAG_TEXT, AT(name), "NAME", NULL,
      "import the image under this name", 0, 0 },
    { "--disk", NULL, FOR_IMAGE, FLAG_SWITCH, AT(with_disk), NULL, NULL,
      "also build a disk for microVMs, on import or pull", 0, 0 },
    { "--state-dir", NULL, FOR_EVERY, FLAG_PATH, AT(manager.state_dir), "DIR", NULL,
      "where sandboxes' files are kept (default $XDG_STATE_HOME/sandpit)", 0, 0 },
    { "--backend", NULL, FOR_LAUNCHERS, FLAG_BACKENDS, AT(manager.backends), "NAME[,...]", "native",
      "how sandboxes are isolated; a list is tried in order", 0, 0 },
    { "--min-isolation", NULL, FOR_LAUNCHERS, FLAG_WORD, AT(manager.min_isolation),
      "namespaces|container|user_kernel|vm", NULL, "never use a backend with weaker isolation", 0,
      0 },
    { "--image", NULL, FOR_LAUNCHERS, FLAG_TEXT, AT(manager.image), "IMAGE", NULL,
      "the image that sandboxes run (default: the backend's own)", 0, 0 },
    { "--image-dir", NULL, FOR_LAUNCHERS | FOR_IMAGE | FOR_VISITORS, FLAG_PATH,
      AT(manager.host.image_dir), "DIR", NULL,
      "where sandpit keeps its own images (default: in the state folder)", 0, 0 },
    { "--allow-image", NULL, FOR_LAUNCHERS | FOR_IMAGE, FLAG_TEXTS,
      AT(manager.host.image_rules.allowed), "PATTERN", NULL,
      "run only --image and these, such as python or ghcr.io/acme/*; repeatable", 0, 0 },
    { "--require-digest", NULL, FOR_LAUNCHERS | FOR_IMAGE, FLAG_SWITCH,
      AT(manager.host.image_rules.needs_digest), NULL, NULL,
      "run only images that are named with a digest", 0, 0 },
    { "--image-key", NULL, FOR_LAUNCHERS | FOR_IMAGE, FLAG_PATH, AT(manager.host.image_rules.key),
      "FILE", NULL, "run only images whose cosign signature matches this public key", 0, 0 },
    { "--vm-kernel", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_PATH, AT(manager.host.vm.kernel),
      "FILE", NULL, "the kernel that microVMs boot", 0, 0 },
    { "--vm-modules", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_PATH, AT(manager.host.vm.modules),
      "DIR", NULL, "kernel modules that microVMs load, in name order", 0, 0 },
    { "--vm-kernel-sha256", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_TEXT,
      AT(manager.host.vm.sha256), "HEX", NULL, "the SHA-256 of the kernel followed by its modules",
      0, 0 },
    { "--vm-kernel-args", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_TEXT,
      AT(manager.host.vm.arguments), "TEXT", NULL, "extra arguments for the kernel's command line",
      0, 0 },
    { "--no-kvm", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_SWITCH, AT(manager.host.vm.no_kvm), NULL,
      NULL, "make QEMU use emulation even if KVM is available", 0, 0 },
    { "--backend-wait", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_SECONDS,
      AT(manager.host.timeout_ms), "SECONDS", "30",
      "give up on an engine that is unresponsive for this long", 0.001, 86400 },
    { "--kube-namespace", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_TEXT,
      AT(manager.host.kube_namespace), "NAME", NULL,
      "the namespace for pods (default: the kubeconfig's)", 0, 0 },
    { "--kube-runtime-class", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_TEXT,
      AT(manager.host.runtime_class), "NAME", NULL,
      "the pods' RuntimeClass, such as gvisor or kata", 0, 0 },
    { "--hosted-timeout", NULL, FOR_LAUNCHERS, FLAG_SECONDS, AT(manager.host.hosted_timeout_ms),
      "SECONDS", "120", "how long a provider keeps a sandbox whose server has gone", 6, 1800 },
    { "--project", NULL, FOR_SERVERS, FLAG_PATHS, AT(policy_flags.projects), "DIR[:rw]", NULL,
      "a project that sandboxes get a copy of; with :rw the agent may apply its changes; "
      "repeatable",
      0, 0 },
    { "--share", NULL, FOR_SERVERS | FOR_SHELL, FLAG_PATHS, AT(policy_flags.shares), "DIR[:rw]",
      NULL, "a host folder for copy_files, mounts, project and repo; repeatable", 0, 0 },
    { "--mount", NULL, FOR_LAUNCHERS, FLAG_PATHS, AT(policy_flags.mounts), "DIR", NULL,
      "a host folder that every sandbox sees, read-only; repeatable", 0, 0 },
    { "--allow-host", NULL, FOR_LAUNCHERS, FLAG_TEXTS, AT(policy_flags.hosts), "HOST[:PORT]", NULL,
      "a name, *.suffix, address, range or * that code may reach; repeatable", 0, 0 },
    { "--allow-registries", NULL, FOR_LAUNCHERS, FLAG_SWITCH, AT(policy_flags.registries), NULL,
      NULL, "let code download from the registries that this host's package managers use", 0, 0 },
    { "--git-host", NULL, FOR_SERVERS, FLAG_TEXTS, AT(policy_flags.git_hosts), "HOST[:PORT]", NULL,
      "where repo may clone from, in place of the four large forges; repeatable", 0, 0 },
    { "--secret", NULL, FOR_LAUNCHERS, FLAG_TEXTS, AT(policy_flags.secrets), "NAME@HOST", NULL,
      "send the environment variable NAME to HOST[:PORT] without showing it to code; repeatable", 0,
      0 },
    { "--chromium", NULL, FOR_SERVERS | FOR_DOCTOR, FLAG_PATH, AT(manager.host.chromium), "PATH",
      NULL, "the browser for browser_test (default: found on PATH)", 0, 0 },
    { "--expose-bind", NULL, FOR_SERVERS, FLAG_TEXT, AT(manager.expose_bind), "ADDRESS", NULL,
      "where exposed ports listen (default 127.0.0.1); needs --expose-host", 0, 0 },
    { "--expose-host", NULL, FOR_SERVERS, FLAG_TEXT, AT(manager.expose_host), "NAME", NULL,
      "the host name in exposed URLs, which then carry a token", 0, 0 },
    { "--public-urls", NULL, FOR_SERVERS, FLAG_SWITCH, AT(manager.host.public_urls), NULL, NULL,
      "expose a hosted sandbox's ports at its provider's URLs, open to all", 0, 0 },
    { "--memory-mb", NULL, FOR_RUNNERS, FLAG_COUNT, AT(manager.limits.memory_mb), "N", "2048",
      "the most memory that a sandbox may use", 16, 1e9 },
    { "--cpus", NULL, FOR_RUNNERS, FLAG_NUMBER, AT(manager.limits.cpus), "N", NULL,
      "the most CPUs that a sandbox may use (default all)", 0.01, 100000 },
    { "--disk-mb", NULL, FOR_RUNNERS | FOR_VISITORS, FLAG_COUNT, AT(manager.limits.disk_mb), "N",
      "10240", "the most disk space that a sandbox's files may use", 1, 1e9 },
    { "--pids", NULL, FOR_RUNNERS, FLAG_COUNT, AT(manager.limits.pids), "N", "1024",
      "the most processes and threads in a sandbox", 8, 4000000 },
    { "--open-files", NULL, FOR_RUNNERS, FLAG_COUNT, AT(manager.limits.open_files), "N", "8192",
      "the most open files per process in a sandbox", 1024, 65536 },
    { "--no-cgroups", NULL, FOR_LAUNCHERS | FOR_VISITORS, FLAG_SWITCH, AT(manager.host.no_cgroups),
      NULL, NULL, "create no cgroups, and enforce limits without them", 0, 0 },
    { "--allow-gpu", NULL, FOR_SERVERS, FLAG_SWITCH, AT(manager.allow_gpu), NULL, NULL,
      "let create_sandbox ask for NVIDIA GPUs", 0, 0 },
    { "--no-standby", NULL, FOR_SERVERS, FLAG_SWITCH, AT(manager.no_standby), NULL, NULL,
      "keep no standby copy of Python to recover variables after a crash", 0, 0 },
    { "--idle-timeout", NULL, FOR_SERVERS, FLAG_SECONDS, AT(manager.idle_timeout_ms), "SECONDS",
      "900", "stop an idle sandbox's processes after this long", 0.001, MAX_SECONDS },
    { "--max-lifetime", NULL, FOR_RUNNERS, FLAG_SECONDS, AT(manager.max_lifetime_ms), "SECONDS",
      "86400", "end a sandbox that has run for this long", 0.001, MAX_SECONDS },
    { "--retention", NULL, FOR_SERVERS | FOR_GC, FLAG_SECONDS, AT(manager.retention.ms), "SECONDS",
      NULL,
      "delete any stopped sandbox's files after this long (default 604800; on stdio, named ones "
      "stay)",
      0, MAX_SECONDS },
    { "--max-sandboxes", NULL, FOR_SERVERS, FLAG_COUNT, AT(manager.max_sandboxes), "N", "64",
      "how many sandboxes may run at once", 1, 1000000 },
    { "--pool", NULL, FOR_SERVERS, FLAG_COUNT, AT(manager.pool_size), "N", NULL,
      "how many sandboxes to keep started ahead of time (default 1, and none hosted)", 0, 1000 },
    { "--preload", NULL, FOR_SERVERS, FLAG_MODULES, AT(manager.preload), "MODULE[,...]", NULL,
      "Python modules to import in the pool's sandboxes", 0, 0 },
    { "--max-output", NULL, FOR_SERVERS, FLAG_COUNT, AT(manager.max_output), "BYTES", "24000",
      "the most text in one result", 100, 16 * MIB },
    { "--require-id", NULL, FOR_SERVERS, FLAG_SWITCH, AT(require_id), NULL, NULL,
      "have no default sandbox: every call must name one", 0, 0 },
    { "--validate", NULL, FOR_RUNNERS, FLAG_CHOICE, AT(manager.validation), "off|warn|block",
      "warn", "what to do with code that looks dangerous", 0, 0 },
    { "--skip-rule", NULL, FOR_RUNNERS, FLAG_RULES, AT(manager.skipped_rules), "RULE[,...]", NULL,
      "rules for --validate to skip", 0, 0 },
    { "--redact", NULL, FOR_RUNNERS, FLAG_CHOICE, AT(redaction), "off|secrets|pii", "secrets",
      "what to mask in results and logs", 0, 0 },
    { "--redact-pattern", NULL, FOR_RUNNERS, FLAG_TEXTS, AT(patterns), "NAME=REGEX", NULL,
      "also mask text that matches; repeatable", 0, 0 },
    { "--audit", NULL, FOR_RUNNERS | FOR_GC, FLAG_CHOICE, AT(manager.audit_level),
      "connections|calls|code", "calls", "how much to log", 0, 0 },
    { "--rate-limit", NULL, FOR_SERVERS, FLAG_COUNT, AT(manager.quotas.calls_a_minute), "CALLS",
      NULL, "the most calls a minute for each principal", 1, 10000000 },
    { "--quota-sandboxes", NULL, FOR_SERVERS, FLAG_COUNT, AT(manager.quotas.sandboxes), "N", NULL,
      "how many sandboxes each principal may run at once", 1, 1000000 },
    { "--quota-cpu", NULL, FOR_SERVERS, FLAG_SECONDS, AT(manager.quotas.cpu_ms_a_day), "SECONDS",
      NULL, "the most CPU time a day for each principal", 0.001, MAX_SECONDS },
    { "--quota-spend", NULL, FOR_SERVERS, FLAG_NUMBER, AT(manager.quotas.spend_a_day), "AMOUNT",
      NULL, "the most cost a day for each principal", 1e-9, 1e9 },
    { "--price", NULL, FOR_RUNNERS, FLAG_TEXTS, AT(prices), "BACKEND:UNIT=AMOUNT[,...]", NULL,
      "a price per hour, cpu_hour, vcpu_hour, gib_hour, gpu_hour or gb_out; repeatable", 0, 0 },
    { "--http", NULL, FOR_SERVERS, FLAG_TEXT, AT(http.address), "ADDRESS:PORT", NULL,
      "serve Streamable HTTP at /mcp, in place of stdio", 0, 0 },
    { "--http-host", NULL, FOR_SERVERS, FLAG_TEXTS, AT(http.hosts), "NAME", NULL,
      "a host name by which clients reach the server; repeatable", 0, 0 },
    { "--token-file", NULL, FOR_SERVERS, FLAG_PATH, AT(http.token_file), "FILE", NULL,
      "lines of PRINCIPAL TOKEN (default: one token, made in the state folder)", 0, 0 },
    { "--no-auth", NULL, FOR_SERVERS, FLAG_SWITCH, AT(http.no_auth), NULL, NULL,
      "require no token; on loopback only", 0, 0 },
    { "--tls-cert", NULL, FOR_SERVERS, FLAG_PATH, AT(http.certificate), "FILE", NULL,
      "serve HTTPS with this certificate chain, as PEM", 0, 0 },
    { "--tls-key", NULL, FOR_SERVERS, FLAG_PATH, AT(http.key), "FILE", NULL,
      "the private key for --tls-cert", 0, 0 },
    { "--allow-plain-http", NULL, FOR_SERVERS, FLAG_SWITCH, AT(http.allow_plain), NULL, NULL,
      "allow HTTP without TLS beyond loopback, such as behind a proxy", 0, 0 },
    { "--drain", NULL, FOR_SERVERS, FLAG_SECONDS, AT(http.drain_ms), "SECONDS", "50",
      "on SIGTERM, give calls over HTTP this long to end", 0, MAX_SECONDS },
    { "--log-format", NULL, FOR_SERVERS, FLAG_WORD, AT(log_format), "text|json", NULL,
      "the format of the log on stderr (default: json with --http, unless it is a terminal)", 0,
      0 },
    { "--config", NULL, FOR_EVERY, FLAG_PATH, AT(config), "FILE", NULL,
      "a JSON object with flags as its keys; the command line overrides it", 0, 0 },
    { "--help", "-h", FOR_EVERY, FLAG_SWITCH, AT(help), NULL, NULL, "show this help", 0, 0 },
    { 0 },
};

const struct flag *flag_find(unsigned commands, const char *name, const char **nearest)
{
    struct did_you_mean search = { .typed = name };
    for (const struct flag *flag = flag_table; flag->name; flag++) {
        if (!(flag->commands & commands))
            continue;
        if (streq(flag->name, name) || (flag->short_name && streq(flag->short_name, name)))
            return flag;
        did_you_mean_offer(&search, flag->name);
    }
    *nearest = search.best;
    return NULL;
}

void flags_print(unsigned command)
{
    for (const struct flag *flag = flag_table; flag->name; flag++) {
        if (!(flag->commands & command))
            continue;
        auto_free char *usage =
            xasprintf("%s%s%s %s", flag->short_name ?: "", flag->short_name ? ", " : "", flag->name,
                      flag->value_name ?: "");
        if (strlen(usage) > USAGE_WIDTH)
            printf("  %s\n", usage);
        printf("  %-*s %s", USAGE_WIDTH, strlen(usage) > USAGE_WIDTH ? "" : usage, flag->help);
        if (flag->default_value)
            printf(" (default %s)", flag->default_value);
        printf("\n");
    }
}
