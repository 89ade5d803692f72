guest_sources += files(
  'config.c',
  'loop.c',
  'privilege.c',
  'request.c',
  'stream.c',
)
