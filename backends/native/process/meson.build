server_sources += files(
  'inherit_fds.c',
  'spawn.c',
)
