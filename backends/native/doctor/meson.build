server_sources += files(
  'diagnose.c',
  'doctor.c',
  'doctor_proc.c',
)
