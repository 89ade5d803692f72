#include "guest/sudo/command.h"

#include <err.h>
#include <getopt.h>
#include <grp.h>
#include <linux/capability.h>
#include <pwd.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "base/memory.h"
#include "base/text.h"
#include "guest/sudo/real_root.h"
#include "os/confine.h"
#include "os/fd.h"

#define MAX_GROUPS 256
#define USAGE \
    "usage: sudo [-u USER] [-g GROUP] [-D DIRECTORY] [-b] [-i | -s] [NAME=VALUE...] COMMAND..."

struct invocation {
    const char *user, *group, *directory;
    bool is_login, uses_shell, is_background, keeps_home;
    bool only_checks; /* an option about passwords or rights, which needs no command */
    char **words;
};

/* Options about passwords are accepted and ignored, since none is ever needed. */
static struct invocation parse_arguments(int argc, char **argv)
{
    static const struct option known[] = {
        { "user", required_argument, NULL, 'u' },
        { "group", required_argument, NULL, 'g' },
        { "chdir", required_argument, NULL, 'D' },
        { "prompt", required_argument, NULL, 'p' },
        { "preserve-env", optional_argument, NULL, 'E' },
        { "login", no_argument, NULL, 'i' },
        { "shell", no_argument, NULL, 's' },
        { "background", no_argument, NULL, 'b' },
        { "set-home", no_argument, NULL, 'H' },
        { "non-interactive", no_argument, NULL, 'n' },
        { "stdin", no_argument, NULL, 'S' },
        { "validate", no_argument, NULL, 'v' },
        { "list", no_argument, NULL, 'l' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'h' },
        { 0 },
    };
    struct invocation call = { .user = "root" };
    optind = 0;
    for (int letter;
         (letter = getopt_long(argc, argv, "+u:g:D:p:EisbHnSAvkKlhV", known, NULL)) > 0;) {
        if (letter == '?')
            errx(1, USAGE);
        if (strchr("hVl", letter))
            exit(puts("This is sandpit's sudo. It runs any command without a password.\n" USAGE) <
                 0);
        call.user = letter == 'u' ? optarg : call.user;
        call.group = letter == 'g' ? optarg : call.group;
        call.directory = letter == 'D' ? optarg : call.directory;
        call.is_login |= letter == 'i';
        call.uses_shell |= letter == 'i' || letter == 's';
        call.is_background |= letter == 'b';
        call.keeps_home |= letter == 'E' && !optarg;
        call.only_checks |= letter == 'v' || letter == 'k' || letter == 'K';
    }
    call.words = argv + optind;
    return call;
}

/* `wanted` is a name, or "#" and a number. */
static bool is_named(const char *wanted, const char *name, unsigned id)
{
    auto_free char *number = xasprintf("#%u", id);
    return streq(wanted, name) || streq(wanted, number);
}

/* These read the files directly, because a static program cannot load NSS modules. */
static const struct passwd *find_user(const char *wanted)
{
    FILE *file = fopen("/etc/passwd", "re");
    const struct passwd *user = NULL;
    while (file && (user = fgetpwent(file)) && !is_named(wanted, user->pw_name, user->pw_uid))
        ;
    if (!user)
        errx(1, "unknown user %s", wanted);
    fclose(file);
    return user;
}

static int take_groups(const struct passwd *user, const char *wanted)
{
    gid_t groups[MAX_GROUPS] = { user->pw_gid }, primary = wanted ? (gid_t)-1 : user->pw_gid;
    size_t count = 1;
    FILE *file = fopen("/etc/group", "re");
    for (const struct group *group; file && (group = fgetgrent(file));) {
        if (wanted && is_named(wanted, group->gr_name, group->gr_gid))
            primary = group->gr_gid;
        for (char **member = group->gr_mem; *member && count < MAX_GROUPS; member++)
            if (streq(*member, user->pw_name))
                groups[count++] = group->gr_gid;
    }
    if (file)
        fclose(file);
    if (primary == (gid_t)-1)
        errx(1, "unknown group %s", wanted);
    return setgroups(count, groups) < 0 ? -1 : setgid(primary);
}

static void remember_caller(void)
{
    auto_free char *uid = xasprintf("%u", getuid()), *gid = xasprintf("%u", getgid());
    setenv("SUDO_USER", getenv("USER") ?: "", 1);
    setenv("SUDO_UID", uid, 1);
    setenv("SUDO_GID", gid, 1);
}

/* Other variables are kept, since they hold the proxy's address and the toolchains' paths. */
static void switch_user(const struct invocation *call, const struct passwd *user)
{
    if (take_groups(user, call->group) < 0 || setuid(user->pw_uid) < 0)
        err(1, "cannot switch to %s", user->pw_name);
    const char *home = getenv("HOME") ?: "";
    if (call->keeps_home || streq(home, user->pw_dir))
        return;
    if (user->pw_uid == 0) { /* what root installs must be visible to the user */
        auto_free char *local = xasprintf("%s/.local", home);
        setenv("PYTHONUSERBASE", local, 0);
        setenv("npm_config_prefix", "/usr/local", 1);
    }
    setenv("HOME", user->pw_dir, 1);
}

static _Noreturn void run(const struct invocation *call, const char *shell)
{
    char **words = call->words;
    for (; *words && (*words)[strcspn(*words, "=/")] == '='; words++)
        putenv(*words);
    const char *directory = call->directory ?: call->is_login ? getenv("HOME") : NULL;
    if (directory && chdir(directory) < 0)
        warn("cannot change to %s", directory);
    if (call->is_background && daemon(true, true) < 0)
        err(1, "cannot fork");

    auto_buffer struct buffer command = { 0 };
    for (char **word = words; call->uses_shell && *word; word++)
        append_shell_word(&command, *word);
    auto_free char *name = xasprintf("%s%s", call->is_login ? "-" : "", basename(shell));
    if (call->uses_shell)
        execl(shell, name, *words ? "-c" : NULL, command.data, NULL);
    else if (*words)
        execvp(words[0], words);
    else
        errx(1, USAGE);
    if (errno == ENOENT && !call->uses_shell)
        errx(1, "%s: command not found", words[0]);
    err(1, "cannot execute %s", call->uses_shell ? shell : words[0]);
}

static _Noreturn void run_with_one_id(const struct invocation *call, const struct passwd *user)
{
    if (user->pw_uid == 0 && seccomp_install(embedded_get("fakeroot.bpf")) < 0)
        err(1, "cannot install a seccomp filter");
    run(call, getenv("SHELL") ?: "/bin/sh");
}

/* The filter fakes geteuid, but cannot fake this. In a container, code may have root's id without
 * its capabilities. */
static bool is_real_root(void)
{
    uid_t real, effective, saved;
    return getresuid(&real, &effective, &saved) == 0 && effective == 0 &&
           prctl(PR_CAPBSET_READ, CAP_SETUID) > 0;
}

void sudo_main(int argc, char **argv)
{
    bool is_served = streq(argv[0], REAL_ROOT_SERVER);
    if (is_served)
        real_root_serve(&argc, &argv);
    program_invocation_short_name = argv[0];

    struct invocation call = parse_arguments(argc, argv);
    if (call.only_checks && !*call.words)
        exit(0);
    const struct passwd *user = find_user(call.user);
    if (!is_served)
        remember_caller();
    if (!is_real_root() && real_root_is_available())
        real_root_run(argv);

    setenv("USER", user->pw_name, 1);
    setenv("LOGNAME", user->pw_name, 1);
    if (!is_real_root())
        run_with_one_id(&call, user);
    switch_user(&call, user);
    run(&call, call.is_login ? user->pw_shell : getenv("SHELL") ?: "/bin/sh");
}
