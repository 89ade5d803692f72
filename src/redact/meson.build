common_sources += files(
  'escaped_match.c',
  'job_output.c',
  'patterns.c',
  'private_key.c',
  'redaction.c',
  'redactor.c',
  'restore.c',
  'stream_mask.c',
)
