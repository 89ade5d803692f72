server_sources += files(
  'api.c',
  'call_log.c',
  'notices.c',
  'operation.c',
  'question.c',
  'stream.c',
  'user.c',
)
