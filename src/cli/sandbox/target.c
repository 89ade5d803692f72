#include "cli/sandbox/target.h"

#include "cli/commands/commands.h"

int target_open(struct control_target *target, const struct settings *settings,
                const char *id_or_name, struct error *err)
{
    return control_target_open(target, &settings->manager,
                               settings->query.principal ?: LOCAL_PRINCIPAL, id_or_name, err);
}

int target_report_failure(const struct error *err)
{
    log_line("%s", err->message);
    return err->code == ERR_INVALID_ARGUMENT ? EXIT_USAGE : 1;
}
