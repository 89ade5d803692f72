server_sources += files(
  'errors.c',
  'exchange.c',
  'libmhd.c',
  'routes.c',
  'server.c',
  'tokens.c',
)
