cli_sources += files(
  'actions.c',
  'server.c',
  'workers.c',
)

server_files += files(
  'page/ui.css',
  'page/ui.html',
  'page/ui.js',
  'page/ui.svg',
  'page/ui_changes.js',
  'page/ui_common.js',
  'page/ui_list.js',
  'page/ui_sandbox.js',
  'page/ui_timeline.js',
)
