common_sources += files(
  'chunks.c',
  'escaped_match.c',
  'formats.c',
  'private_key.c',
  'redaction.c',
  'redactor.c',
  'restore.c',
  'stream_mask.c',
)
