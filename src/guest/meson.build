guest_sources += files(
  'dispatch.c',
  'environment.c',
  'main.c',
  'setup.c',
)

subdir('checkpoint')
subdir('core')
subdir('exec')
subdir('fs')
subdir('init')
subdir('limits')
subdir('net')
subdir('proc')
subdir('snapshot')
subdir('sudo')
subdir('system')
subdir('tree')

subdir('drivers')

libzstd = dependency('libzstd', version: '>=1.4', static: not sanitized)
zlib = dependency('zlib', static: not sanitized)

guest = static_library(
  'guest',
  guest_sources,
  drivers,
  include_directories: includes,
  dependencies: [jansson.partial_dependency(compile_args: true), libzstd.partial_dependency(compile_args: true)],
)

# Static, so that it runs in any sandbox. Sanitizers cannot be linked statically, so their build
# has a dynamic one, which works wherever the host's /usr is.
if sanitized
  agent = executable(
    'sandpit-agent',
    '../../tests/support/c/agent_sanitizer_options.c',
    include_directories: includes,
    link_whole: guest,
    link_with: common,
    dependencies: [jansson, libzstd, zlib],
  )
else
  agent = executable(
    'sandpit-agent',
    get_option('profile') ? '../../tests/support/c/agent_profile_name.c' : [],
    include_directories: includes,
    link_whole: guest,
    link_with: common,
    dependencies: [dependency('jansson', static: true), libzstd, zlib],
    pie: false, # -pie would undo the next line
    link_args: ['-static-pie', '-s'],
  )
endif
