server_sources += files('parse.c')

cli_sources += files(
  'builds.c',
  'call.c',
  'commands.c',
  'file_action.c',
  'filesystem.c',
  'interpreter.c',
  'listing.c',
  'ports.c',
  'process.c',
  'record.c',
  'router.c',
  'sandboxes.c',
  'templates.c',
  'transfers.c',
  'uploads.c',
)
