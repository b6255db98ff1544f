# Qin et al.: one matrix a parent, on the whole face
model:
  class_path: kinverify.methods.TriSubject
  init_args:
    form: sbm
    blockwise: false
    patch_counts: null
    trace_weight: 5.0
