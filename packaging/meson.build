# Everything that is installed besides the executable.
datadir = get_option('datadir')
docdir = datadir / 'doc/sandpit'

install_data('../README.md', install_dir: docdir)
install_subdir('../docs', install_dir: docdir)
install_subdir('../deploy', install_dir: docdir)

# Installed outside /etc/apparmor.d, where it would break AppArmor before version 4.
configure_file(
  input: 'apparmor-profile.in',
  output: 'apparmor-profile',
  configuration: { 'PROGRAM': get_option('prefix') / get_option('bindir') / 'sandpit' },
  install_dir: datadir / 'sandpit',
)

# The remaining files are generated from --help, so a cross build needs a native sandpit to run.
native_sandpit = sandpit
if meson.is_cross_build()
  native_sandpit = find_program('sandpit', native: true, required: false, version: meson.project_version())
  if not native_sandpit.found()
    message('To get the manual page and the completions too, put a native sandpit on PATH.')
    subdir_done()
  endif
endif

custom_target(
  'manual page and completions',
  output: ['sandpit.1', 'sandpit.bash', '_sandpit', 'sandpit.fish'],
  command: [find_program('python3'), '-B', files('generate.py'), native_sandpit, '@OUTPUT@'],
  depend_files: ['usage.py', 'sandpit.1.in', 'sandpit.bash.in', '_sandpit.in', 'sandpit.fish.in'],
  install: true,
  install_dir: [
    get_option('mandir') / 'man1',
    datadir / 'bash-completion/completions',
    datadir / 'zsh/site-functions',
    datadir / 'fish/vendor_completions.d',
  ],
)
