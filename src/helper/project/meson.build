helper_sources += files('apply.c', 'attach.c', 'baseline.c', 'branch.c', 'changes.c', 'discard.c',
                        'log.c', 'merge.c', 'patch.c', 'patterns.c', 'rules.c', 'scan.c', 'side.c',
                        'warnings.c', 'write.c', )
