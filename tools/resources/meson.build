server_sources += files(
  'files.c',
)
