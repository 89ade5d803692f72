server_sources += files(
  'backend.c',
)

subdir('common')
subdir('docker')
subdir('hosted')
subdir('kubernetes')
subdir('native')
subdir('vm')

backend_table = files('table.c')
