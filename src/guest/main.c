/* The guest agent runs inside a sandbox and carries out the server's requests. It is a single
 * thread, a subreaper, and usually pid 1. docs/wire.md describes its options and requests, and
 * dispatch.c routes the requests. */
#include <getopt.h>
#include <sys/prctl.h>

#include "base/text.h"
#include "guest/core/config.h"
#include "guest/core/loop.h"
#include "guest/core/privilege.h"
#include "guest/core/request.h"
#include "guest/core/stream.h"
#include "guest/dispatch.h"
#include "guest/fs/action.h"
#include "guest/fs/copy.h"
#include "guest/init/container_init.h"
#include "guest/init/stdio_handoff.h"
#include "guest/init/unshare.h"
#include "guest/init/vm_init.h"
#include "guest/limits/meminfo.h"
#include "guest/net/own_sockets.h"
#include "guest/proc/child.h"
#include "guest/proc/freezer.h"
#include "guest/setup.h"
#include "guest/sudo/command.h"
#include "guest/sudo/copy_up.h"
#include "guest/sudo/real_root.h"
#include "guest/system/system.h"
#include "os/fd.h"

struct options {
    int fd; /* -1 for stdio */
    const char *handoff_socket, *config;
    bool unshares;
    struct stream_options stream;
    struct child_cgroups cgroups;
};

static _Noreturn void die(const char *what)
{
    log_line("the guest agent cannot %s: %m", what);
    _exit(1);
}

/* Takes a descriptor that the backend left open for the guest agent, and keeps it from children. */
static int inherit(const char *number)
{
    int fd = (int)strtol(number, NULL, 10);
    if (fcntl(fd, F_SETFD, FD_CLOEXEC) < 0)
        die("use a descriptor from its command line");
    return fd;
}

static void apply_option(struct options *options, int letter)
{
    switch (letter) {
    case 'd':
        options->fd = inherit(optarg);
        break;
    case 'p':
        options->handoff_socket = optarg;
        break;
    case 's':
        options->config = optarg;
        break;
    case 'o':
        options->unshares = true;
        break;
    case 't':
        options->stream.text = true;
        break;
    case 'i':
        guest.is_in_image = true;
        break;
    case 'n':
        guest.has_network = true;
        break;
    case 'r':
        guest.has_real_root = true;
        break;
    case 'l':
        options->stream.lease_ms = strtoull(optarg, NULL, 10);
        break;
    case 'j':
        if (options->cgroups.count == CHILD_MAX_CGROUPS)
            _exit(2);
        options->cgroups.join[options->cgroups.count++] = inherit(optarg);
        break;
    case 'f':
        freezer_use_cgroup(inherit(optarg));
        break;
    case 'F':
        guest.files = inherit(optarg);
        break;
    case 'O':
        guest.oom_count = inherit(optarg);
        break;
    case 'P':
        guest.pids_count = inherit(optarg);
        break;
    case 'U':
        guest.cpu_count = inherit(optarg);
        break;
    case 'G':
        own_sockets_ask_for_guard(inherit(optarg));
        break;
    case 'C':
        guest.chromium = optarg;
        break;
    case 'W':
        guest.workspace = optarg;
        break;
    case 'L':
        guest.logs = optarg;
        break;
    case 'R':
        guest.runtime = optarg;
        break;
    default:
        _exit(2);
    }
}

static struct options parse_options(int argc, char **argv)
{
    static const struct option known[] = {
        { "fd", required_argument, NULL, 'd' },
        { "handoff", required_argument, NULL, 'p' },
        { "init", required_argument, NULL, 's' },
        { "unshare", no_argument, NULL, 'o' },
        { "text", no_argument, NULL, 't' },
        { "image", no_argument, NULL, 'i' },
        { "network", no_argument, NULL, 'n' },
        { "real-root", no_argument, NULL, 'r' },
        { "lease-ms", required_argument, NULL, 'l' },
        { "join", required_argument, NULL, 'j' },
        { "freezer", required_argument, NULL, 'f' },
        { "files", required_argument, NULL, 'F' },
        { "oom-count", required_argument, NULL, 'O' },
        { "pids-count", required_argument, NULL, 'P' },
        { "cpu-count", required_argument, NULL, 'U' },
        { "guard-sockets", required_argument, NULL, 'G' },
        { "workspace", required_argument, NULL, 'W' },
        { "logs", required_argument, NULL, 'L' },
        { "runtime", required_argument, NULL, 'R' },
        { "chromium", required_argument, NULL, 'C' },
        { 0 },
    };
    struct options options = { .fd = -1 };
    for (int letter; (letter = getopt_long(argc, argv, "", known, NULL)) != -1;)
        apply_option(&options, letter);
    return options;
}

/* Moves the stream to descriptors that no child inherits, and puts /dev/null on 0 and 1. */
static void take_stream(struct options *options)
{
    auto_fd int given = options->fd;
    bool on_stdio = given < 0;
    options->stream.in = fcntl(on_stdio ? STDIN_FILENO : given, F_DUPFD_CLOEXEC, 3);
    options->stream.out = fcntl(on_stdio ? STDOUT_FILENO : given, F_DUPFD_CLOEXEC, 3);

    auto_fd int null = open("/dev/null", O_RDWR | O_CLOEXEC);
    if (options->stream.in < 0 || options->stream.out < 0 || dup2(null, STDIN_FILENO) < 0 ||
        dup2(null, STDOUT_FILENO) < 0)
        die("open its stream to the server");
}

/* Where the backend only supplies a container or a machine, turns that into a sandbox. Returns the
 * socket on which later commands hand over their stdio, or -1. */
static int enter_sandbox(const struct options *options, struct buffer *boot_report)
{
    if (options->handoff_socket && stdio_handoff_await(options->handoff_socket) < 0)
        die("receive its stdio from the server");
    if (!options->config)
        return -1;
    json_auto_t *config = json_parse_object(options->config, strlen(options->config));
    int handoff_listener = options->unshares ? unshare_init(config, options->stream.text) : -1;
    container_init(config, boot_report);
    return handoff_listener;
}

int main(int argc, char **argv)
{
    json_setup();
    if (argc >= 2 && (streq(argv[1], "sudo") || streq(argv[1], REAL_ROOT_SERVER)))
        sudo_main(argc - 1, argv + 1);
    if (argc == 2 && streq(argv[1], "copy-up"))
        copy_up_main();

    /* Denies code of the same user access to our memory and descriptors. exec resets this. */
    if (prctl(PR_SET_DUMPABLE, 0) < 0)
        die("make itself non-dumpable");
    prctl(PR_SET_NAME, "sandpit-agent");
    umask(022);
    if (argc == 3 && streq(argv[1], "copy"))
        copy_main(argv[2]);
    if (argc == 3 && streq(argv[1], "files"))
        action_main(argv[2]);
    if (argc == 3 && streq(argv[1], "handoff")) {
        stdio_handoff_send(argv[2], LEASE_MS);
        return 1;
    }

    guest.is_in_vm = getpid() == 1 && streq(argv[0], "/init");
    if (guest.is_in_vm)
        for (argv = vm_init(), argc = 0; argv[argc];)
            argc++;

    struct options options = parse_options(argc, argv);
    auto_buffer struct buffer boot_report = { 0 };
    int handoff_listener = enter_sandbox(&options, &boot_report);
    privilege_lower();
    meminfo_open();
    take_stream(&options);
    if (loop_init() < 0 || child_init(&options.cgroups) < 0)
        die("start its event loop");

    dispatch_start(&options.stream, &boot_report);
    if (handoff_listener >= 0)
        stdio_handoff_serve(handoff_listener);
    for (stream_flush(); stream_is_open(); stream_flush()) {
        loop_run_once();
        request_start_ready();
    }

    setup_shut_down();
    system_save_last();
    stream_flush_last();
    return 0;
}
