cli_sources += files(
  'main.c',
)

subdir('commands')
subdir('options')
subdir('sandbox')
subdir('term')
