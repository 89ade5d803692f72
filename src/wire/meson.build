common_sources += files(
  'guest_events.c',
  'guest_replies.c',
  'helper_control.c',
  'mux.c',
  'picture_format.c',
  'project_reports.c',
  'protocol.c',
  'reliable_text.c',
  'splice.c',
  'zero_copy.c',
)
