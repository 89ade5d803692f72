drivers = custom_target(
  'drivers.c',
  input: ['drivers/driver.py', 'drivers/driver.sh', 'drivers/merge.sh'],
  output: 'drivers.c',
  command: embed,
)

guest = static_library(
  'guest',
  'browser.c',
  'copy.c',
  'edit.c',
  'files.c',
  'guest.c',
  'inbox.c',
  'interpreter.c',
  'job.c',
  'lane.c',
  'loop.c',
  'main.c',
  'output.c',
  'port.c',
  'process.c',
  'read.c',
  'record.c',
  'request.c',
  'run.c',
  'stop.c',
  'stream.c',
  'tag.c',
  'tap.c',
  'tunnel.c',
  'write.c',
  drivers,
  include_directories: includes,
  dependencies: jansson.partial_dependency(compile_args: true),
)

# Static, so that it runs in any sandbox. Sanitizers cannot be linked statically, so their build
# has a dynamic one, which works wherever the host's /usr is.
if sanitized
  agent = executable(
    'sandpit-agent',
    '../../tests/agent_sanitizer_options.c',
    include_directories: includes,
    link_whole: guest,
    link_with: common,
    dependencies: jansson,
  )
else
  agent = executable(
    'sandpit-agent',
    link_whole: guest,
    link_with: common,
    dependencies: dependency('jansson', static: true),
    pie: false, # -pie would undo the next line
    link_args: ['-static-pie', '-s'],
  )
endif
