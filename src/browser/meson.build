server_sources += files(
  'browser.c',
  'devtools.c',
  'downloads.c',
  'frames.c',
  'observe.c',
  'page.c',
  'screenshot.c',
  'steps.c',
)

page_script = custom_target(
  'page.js',
  input: files(
    'script/dom.js',
    'script/roles.js',
    'script/frames.js',
    'script/targets.js',
    'script/pointer.js',
    'script/keyboard.js',
    'script/forms.js',
    'script/scrolling.js',
    'script/outline.js',
    'script/source_maps.js',
    'script/loading.js',
    'script/actions.js',
    'script/main.js',
  ),
  output: 'page.js',
  command: [find_program('python3'), files('../../scripts/bundle.py'), '@OUTPUT@', '@INPUT@'],
)
browser_files = [page_script, files('judge.js', 'timers.js')]
server_files += browser_files
