server_sources += files(
  'doctor.c',
  'doctor_proc.c',
  'launch_errors.c',
)
