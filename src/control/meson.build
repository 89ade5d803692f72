server_sources += files(
  'client.c',
  'command.c',
  'overview.c',
  'server.c',
  'status.c',
  'terminal.c',
  'verbs.c',
)
