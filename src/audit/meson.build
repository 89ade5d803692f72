server_sources += files(
  'audit.c',
  'audit_db.c',
  'spool.c',
  'sqlite.c',
  'timeline.c',
)
