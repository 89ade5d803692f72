server_sources += files(
  'download.c',
  'errors.c',
  'exchange.c',
  'routes.c',
  'server.c',
  'tokens.c',
)
