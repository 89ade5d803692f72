server_sources += files(
  'body.c',
  'ca.c',
  'download.c',
  'redirect.c',
  'reply.c',
  'request.c',
  'session.c',
  'sni.c',
  'tls_stream.c',
  'websocket.c',
)
