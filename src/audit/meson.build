server_sources += files(
  'audit.c',
  'audit_db.c',
  'database.c',
  'spool.c',
)
