#include "backends/native/rootfs/cpu_view.h"

#include <glob.h>

#include "base/memory.h"
#include "base/text.h"
#include "os/fd.h"

/* Which CPUs share a core or a socket, which /proc/cpuinfo tells too. Frequencies, power states
 * and the list of vulnerabilities are left out, since they help attacks on the host. */
#define COPIED                                                                        \
    CPU_DIRECTORY "/{possible,kernel_max,cpu[0-9]*/topology/{core_id,core_cpus_list," \
                  "physical_package_id,{core,thread}_siblings{,_list}}}"

static void build(struct view_builder *builder, const void *ctx)
{
    view_add_link(builder, "/online", CPU_LIST);
    view_add_link(builder, "/present", CPU_LIST);

    glob_t found = { 0 };
    glob(COPIED, GLOB_BRACE, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        auto_buffer struct buffer text = { 0 };
        if (read_file_at(AT_FDCWD, found.gl_pathv[i], 64 * KIB, &text) == 0)
            view_add_file(builder, found.gl_pathv[i] + strlen(CPU_DIRECTORY), buffer_text(&text),
                          text.length, 0444);
    }
    globfree(&found);
    view_add_link(builder, "/possible", CPU_LIST); /* for a host without /sys */
}

int cpu_view_open(struct view *view, const char *state_dir, bool shifted)
{
    auto_buffer struct buffer online = { 0 };
    read_file_at(AT_FDCWD, CPU_DIRECTORY "/online", 64 * KIB, &online);
    struct view_spec spec = { .kind = "cpu",
                              .host_stamp = view_stamp_text(0, buffer_text(&online)),
                              .variant = view_stamp_text(0, COPIED),
                              .shifted = shifted,
                              .build = build };
    return view_open(view, state_dir, &spec);
}
