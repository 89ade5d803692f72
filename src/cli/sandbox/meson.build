cli_sources += files(
  'attach.c',
  'changes.c',
  'cp.c',
  'logs.c',
  'ls.c',
  'manage.c',
  'shell.c',
  'target.c',
)
