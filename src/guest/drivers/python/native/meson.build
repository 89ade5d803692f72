# This library is loaded into whichever Python the sandbox has, so it links to no libc and uses no
# symbol versions. It is not instrumented, because that Python has no sanitizer or profiler runtime.
uninstrumented = cc.get_supported_arguments('-fno-sanitize=all')
no_runtime = ['-U_FORTIFY_SOURCE', '-fno-stack-protector']
no_libraries = ['-nostdlib']
if get_option('profile')
  no_runtime += ['-fno-profile-instr-generate', '-fno-coverage-mapping']
  no_libraries += '-noprofilelib'
endif
if host_machine.cpu_family() == 'aarch64'
  no_runtime += '-mno-outline-atomics'
endif

python_standby = shared_module(
  'standby',
  'cpu.c',
  'descriptors_rebuild.c',
  'descriptors_record.c',
  'image.c',
  'image_format.c',
  'image_layout.c',
  'image_write.c',
  'semaphores.c',
  'standby.c',
  'system.c',
  'threads.c',
  name_prefix: '',
  include_directories: includes,
  gnu_symbol_visibility: 'hidden',
  c_args: uninstrumented + no_runtime,
  link_args: uninstrumented + no_libraries + ['-s'],
  override_options: ['b_sanitize=none', 'b_coverage=false', 'optimization=2'],
)
