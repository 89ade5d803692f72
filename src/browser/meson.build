server_sources += files(
  'browser.c',
  'devtools.c',
  'observe.c',
  'steps.c',
)

server_files += files('page.js')
