common_sources += files(
  'chunks.c',
  'escaped_match.c',
  'formats.c',
  'redaction.c',
  'redactor.c',
  'restore.c',
  'stream_mask.c',
)
