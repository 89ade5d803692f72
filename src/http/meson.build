server_sources += files(
  'errors.c',
  'exchange.c',
  'routes.c',
  'server.c',
  'tokens.c',
)
