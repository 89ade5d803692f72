# scripts/test turns these on, and runs them and the rest.
if not get_option('tests')
  subdir_done()
endif

executable('deny', 'deny.c', dependencies: dependency('libseccomp'))

# The package managers that a server asks inherit it, and would not survive a sanitizer.
shared_module('resolver', 'resolver.c', name_prefix: '', override_options: ['b_sanitize=none'])
shared_module('clock_jump', 'clock_jump.c', name_prefix: '', override_options: ['b_sanitize=none'])

# Only compiled here, which gives clang-tidy its flags.
static_library('old_gvisor', 'engines/old_gvisor.c')

executable(
  'sandpit-scripted',
  'scripted_backend.c',
  embedded,
  include_directories: includes,
  link_with: [cli, server, common],
  dependencies: server_dependencies,
)

subdir('unit')
