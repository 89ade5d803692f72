server_sources += files(
  'listener.c',
  'ports.c',
)
