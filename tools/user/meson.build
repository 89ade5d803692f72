server_sources += files(
  'question.c',
  'timeline.c',
)
