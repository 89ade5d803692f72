/* The entry point: prepares the process, parses the flags, and runs a subcommand. */
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>

#include "cli/commands/commands.h"
#include "cli/options/parse.h"
#include "os/fd.h"

/* Enough for thousands of sandboxes. The limit is no higher because sandboxes inherit it, and some
 * programs close every possible descriptor. */
#define WANTED_DESCRIPTORS 65536

static const struct command {
    const char *name;
    unsigned bit;
    int (*run)(const struct settings *settings);
    const char *operands, *summary, *example;
} commands[] = {
    { "serve", FOR_SERVE, command_serve, "",
      "Serve MCP on stdio, or with --http for a team. This is the default command.",
      "sandpit serve --idle-timeout 300" },
    { "run", FOR_RUN, command_run, " [-c CODE | FILE]",
      "Run code once in a throw-away sandbox, and exit with its exit code.",
      "sandpit run -l bash -c 'echo hello from $HOSTNAME'" },
    { "shell", FOR_SHELL, command_shell, " [NAME]",
      "Open a terminal in a sandbox, even one that an agent is using.",
      "sandpit shell my-project" },
    { "ui", FOR_UI, command_ui, "", "Serve a web page for watching and steering the sandboxes.",
      "sandpit ui --port 7070" },
    { "logs", FOR_LOGS, command_logs, " SANDBOX",
      "Show a sandbox's calls, with their code and output.", "sandpit logs my-fix --follow" },
    { "cp", FOR_CP, command_cp, " SANDBOX:PATH DEST | SRC SANDBOX:PATH",
      "Copy a file or a directory out of a sandbox, or into one.",
      "sandpit cp my-fix:report.pdf ." },
    { "allow", FOR_ALLOW, command_allow, " SANDBOX HOST[:PORT]...",
      "Let one sandbox reach more hosts, without restarting anything.",
      "sandpit allow my-fix huggingface.co" },
    { "stop", FOR_STOP, command_stop, " SANDBOX...",
      "End a sandbox's processes, and keep its files.", "sandpit stop my-fix" },
    { "rm", FOR_RM, command_rm, " SANDBOX...", "Delete a sandbox with its files.",
      "sandpit rm my-fix" },
    { "diff", FOR_DIFF, command_diff, " SANDBOX [PATH...]",
      "Show what a sandbox has changed in its project, as a patch.", "sandpit diff my-fix --stat" },
    { "apply", FOR_APPLY, command_apply, " SANDBOX [PATH...]",
      "Merge those changes into your files, or into a new branch.", "sandpit apply my-fix" },
    { "doctor", FOR_DOCTOR, command_doctor, "",
      "Check what works on this host, and say how to fix what does not.", "sandpit doctor --json" },
    { "config", FOR_CONFIG, command_config, " CLIENT",
      "Print the snippet that adds sandpit, with these flags, to a client.",
      "sandpit config cursor --require-id" },
    { "ls", FOR_LS, command_ls, "",
      "List the sandboxes, with what each is using, and the snapshots.", "sandpit ls --json" },
    { "image", FOR_IMAGE, command_image, " import PATH | pull NAME | disk NAME | ls | rm NAME",
      "Manage images for the native backend and for microVMs.", "sandpit image pull python:3.13" },
    { "audit", FOR_AUDIT, command_audit, "", "Show the log of calls, sandboxes and connections.",
      "sandpit audit --verdict denied --since 1h" },
    { "usage", FOR_USAGE, command_usage, "",
      "Show the total resources that sandboxes have used, and their cost.",
      "sandpit usage --by principal --since 30d" },
    { "gc", FOR_GC, command_gc, "",
      "Remove what is past the retention time, and orphans of killed servers.",
      "sandpit gc --retention 3600" },
};

static void print_overview(void)
{
    printf("sandpit gives an AI agent a safe computer over MCP.\n\n"
           "Usage: sandpit [COMMAND] [FLAGS]\n\nCommands:\n");
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        printf("  %-8s %s\n", commands[i].name, commands[i].summary);
    printf("\nFlags of serve:\n");
    flags_print(FOR_SERVE);
    printf("\n`sandpit COMMAND --help` describes a command, and `sandpit --version` prints the "
           "version.\n");
}

static void print_help(const struct command *command)
{
    printf("%s\n\nUsage: sandpit %s [FLAGS]%s\n\nFlags:\n", command->summary, command->name,
           command->operands);
    flags_print(command->bit);
    printf("\nExample:\n  %s\n", command->example);
}

static const struct command *find_command(const char *name)
{
    struct did_you_mean search = { .typed = name };
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        if (streq(commands[i].name, name))
            return &commands[i];
        did_you_mean_offer(&search, commands[i].name);
    }
    auto_free char *question = did_you_mean_sentence(search.best, "'");
    log_line("There is no command '%s'.%s See `sandpit --help`.", name, question);
    return NULL;
}

static void prepare_process(void)
{
    /* If stdin, stdout or stderr were closed, the next file opened would take its number. */
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0)
            abort();

    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = MIN(files.rlim_max, WANTED_DESCRIPTORS);
        setrlimit(RLIMIT_NOFILE, &files);
    }
    /* Raise the soft limit on processes. A user namespace keeps its creator's soft limit
     * permanently, and the guest agent cannot see it. */
    struct rlimit processes;
    if (getrlimit(RLIMIT_NPROC, &processes) == 0)
        setrlimit(RLIMIT_NPROC, &(struct rlimit){ processes.rlim_max, processes.rlim_max });
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    json_setup();
    /* By default, malloc returns a large result's buffers to the kernel at once, and faulting them
     * in again takes a third of the next such call. */
    mallopt(M_MMAP_THRESHOLD, 4 * MIB);
    mallopt(M_TRIM_THRESHOLD, 16 * MIB);
}

int main(int argc, char **argv)
{
    prepare_process();
    const char *first = argc > 1 ? argv[1] : "-";
    if (streq(first, "--version") || streq(first, "-V"))
        return puts("sandpit " SANDPIT_VERSION) < 0;
    if (streq(first, "--help") || streq(first, "-h") || streq(first, "help")) {
        print_overview();
        return 0;
    }

    bool named = first[0] != '-';
    const struct command *command = find_command(named ? first : "serve");
    if (!command)
        return EXIT_USAGE;

    struct error err;
    __attribute__((cleanup(settings_clear))) struct settings settings = { 0 };
    if (settings_parse(&settings, command->bit, argv + MIN(argc, named ? 2 : 1), &err) < 0) {
        log_line("%s See `sandpit %s --help`.", err.message, command->name);
        return EXIT_USAGE;
    }
    if (settings.help) {
        print_help(command);
        return 0;
    }
    return command->run(&settings);
}
