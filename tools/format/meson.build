server_sources += files(
  'browser_result.c',
  'file_page.c',
  'job_notes.c',
  'job_result.c',
  'listing.c',
  'masks.c',
  'network.c',
  'notices.c',
  'pictures.c',
  'processes.c',
  'result.c',
  'sandbox_summary.c',
)
