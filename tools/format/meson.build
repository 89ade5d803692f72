server_sources += files(
  'browser_result.c',
  'findings.c',
  'job_notes.c',
  'job_result.c',
  'limits.c',
  'masks.c',
  'mount_notes.c',
  'network.c',
  'pictures.c',
)
