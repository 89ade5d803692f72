common_sources += files(
  'base64.c',
  'buffer.c',
  'error.c',
  'json.c',
  'json_dump.c',
  'json_log.c',
  'json_prescan.c',
  'memory.c',
  'text.c',
  'utf8.c',
)
