server_sources += files(
  'client.c',
  'command.c',
  'server.c',
)
